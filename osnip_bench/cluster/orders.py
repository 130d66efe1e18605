"""All that a worker needs for one cell, or for one training."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.corpora import ALPACA, ARC, SCIQ
from ..data.hub_prompts import is_hub_name, split_named
from ..data.training_text import PAPER_MIX
from .._internal.hardware import dtype_name
from ..registry.arguments import parse
from ..records.schema import Record
from ..runner.benchmark_cell import BenchmarkCell
from ..runner.cell import Cell
from ..runner.context import Texts
from .._internal.settings import Settings
from ..training.train import TrainingSettings, trainee
from .packing import Cargo, Packed, names_files
from .parcels import Parcel


@dataclass(frozen=True)
class Order:
    blank: Record
    """The driver's account of the cell: its id, spec, labels and hashes."""
    settings: Settings
    texts: Texts
    defense: Packed
    task: Packed
    model: Cargo | None
    """None for a model of the Hub, which each machine fetches for itself."""
    mirror: Parcel | None
    control: Record | None

    @classmethod
    def of(cls, cell: Cell) -> "Order":
        context, blank = cell.context, cell.blank()
        benchmark_data = cell.benchmark_data if isinstance(cell, BenchmarkCell) else None
        splits = benchmark_data.benchmark.datasets() if benchmark_data else []
        return cls(
            blank=blank,
            settings=context.settings.model_copy(update={"dtype": dtype_name(context.model.dtype)}),
            texts=context.texts,
            defense=Packed.of(cell.defense, set(blank.contents["defense"])),
            task=Packed.of(benchmark_data.pristine if benchmark_data else cell.task, set(blank.contents[cell.role])),
            model=Cargo.of(context.model.name) if context.model.files.is_local else None,
            mirror=Parcel.of_splits(splits, context.settings.data_dir) if splits else None,
            control=benchmark_data.control if benchmark_data and not cell.is_control else None,
        )

    @property
    def parcels(self) -> list[Parcel]:
        own = [self.model.parcel if self.model else None, self.mirror]
        return [*filter(None, own), *self.defense.parcels, *self.task.parcels]


@dataclass(frozen=True)
class TrainingOrder:
    file_name: str
    plugin: Packed
    options: dict[str, str | Cargo]
    settings: dict[str, Any]
    """Keywords of `train`. One that names files is a Cargo."""

    @classmethod
    def of(cls, defense: str, file: Path, keywords: dict[str, Any]) -> "TrainingOrder":
        checked, choice, plugin = TrainingSettings(**keywords), parse(defense)[0], trainee(defense)[0]
        settings = keywords | {"data_dir": None}
        for name in ("model", "data"):
            if names_files(value := str(getattr(checked, name))) and value != PAPER_MIX:
                settings[name] = Cargo.of(value)
        if checked.data == PAPER_MIX or is_hub_name(checked.data):
            splits = [ALPACA, *ARC, SCIQ] if checked.data == PAPER_MIX else [split_named(str(checked.data))]
            settings["data_dir"] = Cargo(Parcel.of_splits(splits, checked.data_dir))
        options = {
            name: Cargo.of(value) if Path(value).suffix and names_files(value) else value
            for name, value in choice.options.items()
        }
        return cls(file.name, Packed.of(plugin, set()), options, settings)

    @property
    def parcels(self) -> list[Parcel]:
        values = *self.options.values(), *self.settings.values()
        return [*self.plugin.parcels, *(value.parcel for value in values if isinstance(value, Cargo))]
