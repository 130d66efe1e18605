"""A training log, read and drawn: Figures 2 and 8 of the OSNIP paper."""

import inspect
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from pydantic import AliasPath, BaseModel, ConfigDict, Field, ValidationError

from ..._internal.errors import InputError
from ..._internal.tensor_files import load_tensors
from ...registry import loading
from ...report.lettering import plain
from .defenses import embedding_defenses
from .figure import GREY, PAGE, Analysis, canvas, colour, legend_below, marker

_LOSSES = "training losses"
_HELD_OUT = {
    "held-out utility": {"kl": "KL, nats", "ppl_ratio": "ln of the perplexity ratio"},
    "held-out privacy": {
        "abs_cos": "abs cosine",
        "top10": "KNN top-10",
        "key_distance": "key distance",
        "top1": "KNN top-1",
    },
}
_NOTE = (
    "Losses are means since the previous validation. The terms are shown before their weights and any "
    "gate, so the total is not their sum. The dotted line is the state that was kept."
)
_SWITCH = " The utility loss is a state error before the dashed line (estimated), and the KL after it."


class Validation(BaseModel):
    """A row of the log holds the mean training losses since the last row, and the figures on held-out text.

    A defense adds its own terms and figures.
    """

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")
    __pydantic_extra__: dict[str, float]

    step: int
    seconds: float
    loss: float
    kl: float
    ppl_ratio: float
    abs_cos: float
    top10: float


class TrainingLog(BaseModel):
    """A log holds a checkpoint's metadata and the rows that `osnip-bench train` wrote. See docs/training.md."""

    name: str
    model: str = Field(validation_alias=AliasPath("model", "name"))
    fingerprint: str = Field(validation_alias=AliasPath("model", "fingerprint"))
    recipe: str = Field("", validation_alias=AliasPath("recipe", "recipe"))
    """Empty for a defense that has only one."""
    polish: float = Field(0.0, validation_alias=AliasPath("recipe", "polish"))
    openings: float = Field(0.0, validation_alias=AliasPath("recipe", "openings"))
    tokens: int = Field(validation_alias=AliasPath("recipe", "tokens"))
    text: str = Field(validation_alias=AliasPath("data", "content"))
    """A hash of the training and validation text."""
    train_texts: int = Field(validation_alias=AliasPath("data", "train_texts"))
    kept_step: int = Field(validation_alias=AliasPath("training", "kept_step"))
    rows: list[Validation] = []


def load_logs(arguments: Sequence[str]) -> list[TrainingLog]:
    logs = []
    for defense in embedding_defenses(arguments):
        if "checkpoint" not in type(defense).model_fields:
            raise InputError(
                f"The defense '{loading.label(defense)}' has no training log. Give one with a checkpoint option."
            )
        name = str(vars(defense)["checkpoint"])
        logs.append(_read(name, _shipped(type(defense)).get(name) or Path(name).expanduser()))
    return logs


def shipped_encryptors() -> list[str]:
    """List the shipped encryptors, each as an argument of `--defense`."""
    return [f"osnip:checkpoint={name}" for name in _shipped(loading.find("defense", "osnip"))]


def _shipped(defense: type) -> dict[str, Path]:
    folder = Path(inspect.getfile(defense)).with_name("checkpoints")
    return {path.stem: path for path in sorted(folder.glob("*.safetensors"))}


def _read(name: str, checkpoint: Path) -> TrainingLog:
    try:
        log = TrainingLog.model_validate(load_tensors(checkpoint)[1] | {"name": name})
    except ValidationError:
        raise InputError(f"{checkpoint} was not written by an `osnip_bench.Trainer`.") from None
    log.rows = _rows(checkpoint.with_name(f"{checkpoint.name.removesuffix('.safetensors')}.log.jsonl"))
    return log


def _rows(path: Path) -> list[Validation]:
    try:
        lines = path.read_bytes().rstrip().splitlines()
    except OSError as error:
        raise InputError(f"Cannot read the log {path}: {error.strerror}. Keep it beside its checkpoint.") from error
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(Validation.model_validate_json(line))
        except ValidationError as error:
            fault = error.errors()[0]
            what = ": ".join([*map(str, fault["loc"]), fault["msg"]])
            raise InputError(f"Line {number} of {path} is damaged ({what}). Restore the file or train again.") from None
    if not rows:
        raise InputError(f"The log {path} is empty. Restore the file or train again.")
    return rows


def switch_step(log: TrainingLog) -> float | None:
    """Estimate the step at which training turns to the KL, having spent the share 1 - polish of its budget."""
    if log.recipe == "paper" or log.polish in (0, 1):
        return None
    steps, seconds = [0, *(row.step for row in log.rows)], [0.0, *(row.seconds for row in log.rows)]
    # The checkpoint does not name the budget's unit, but validations are evenly spaced in it, except the last.
    gaps = np.diff(steps[:-1])
    spent = steps if len(gaps) < 2 or np.ptp(gaps) <= 1 else seconds
    return float(np.interp((1 - log.polish) * spent[-1], spent, steps))


def present(logs: Sequence[TrainingLog], bare: bool = False) -> Analysis:
    models = ", ".join(dict.fromkeys(log.model for log in logs))
    title = f"Training, measured on {models}: {sum(len(log.rows) for log in logs)} validations"
    note = _NOTE + _SWITCH if any(switch_step(log) is not None for log in logs) else _NOTE
    figure = canvas(title, note, (12, 1 + 3 * len(logs)), (PAGE, 2.3 * len(logs)) if bare else None)
    for log, part in zip(logs, figure.subfigures(len(logs), 1, squeeze=False)[:, 0], strict=True):
        recipe = f"{log.recipe} recipe, " if log.recipe else ""
        heading = f"{log.name}: {recipe}{log.model}, {log.train_texts:,} training texts"
        if not bare or len(logs) > 1:
            part.suptitle(
                plain(log.name if bare else heading, 90 if bare else 140), fontsize="medium", fontweight="bold"
            )
        panels = {_LOSSES: _losses(log), **_HELD_OUT}
        for axes, (panel, fields) in zip(part.subplots(1, len(panels)), panels.items(), strict=True):
            _draw(axes, log, panel, fields)
    columns = dict.fromkeys(name for log in logs for row in log.rows for name, _ in row)
    rows = [
        {"encryptor": log.name, "model": log.model, **columns, **dict(row), "kept": int(row.step == log.kept_step)}
        for log in logs
        for row in log.rows
    ]
    return Analysis(figure, title, note, [_finding(log) for log in logs], {"training": rows})


def _losses(log: TrainingLog) -> dict[str, str]:
    """Name the total loss, and each term that the defense logged."""
    drawn = {"gate", *(name for fields in _HELD_OUT.values() for name in fields)}
    terms = dict.fromkeys(name for row in log.rows for name in row.model_extra or {})
    return {"loss": "total"} | {name: plain(name, 30) for name in terms if name not in drawn}


def _draw(axes: Axes, log: TrainingLog, panel: str, fields: dict[str, str]) -> None:
    steps = [row.step for row in log.rows]
    for number, (field, name) in enumerate(fields.items()):
        values = np.array([dict(row).get(field, np.nan) for row in log.rows])
        if np.isnan(values).all():
            continue
        shown = np.log(values) if field == "ppl_ratio" else values
        axes.plot(steps, shown, color=colour(number), marker=marker(number), markersize=3, linewidth=1.2, label=name)
    if (switch := switch_step(log)) is not None:
        axes.axvline(switch, color="black", linestyle="--", linewidth=1)
    axes.axvline(log.kept_step, color=GREY, linestyle=":")
    axes.set(xlabel="step", ylabel=panel, xlim=(0, None))
    axes.grid(alpha=0.25)
    legend_below(axes, 2 if len(fields) > 2 else 1)


def _finding(log: TrainingLog) -> str:
    first, last, peak = log.rows[0], log.rows[-1], max(log.rows, key=lambda row: row.loss)
    return (
        f"{log.name}: the total loss peaks at {peak.loss:.3f} (step {peak.step:,}) and ends at {last.loss:.3f}. From "
        f"step {first.step:,} to {last.step:,}, held-out KL goes from {first.kl:.3f} to {last.kl:.3f}, and KNN top-10 "
        f"from {first.top10:.1%} to {last.top10:.1%}."
    )
