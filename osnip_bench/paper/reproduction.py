"""Runs what the chosen tables and figures of the OSNIP paper need, and sets each beside what the paper reports."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .._internal.errors import InputError
from .._internal.quoting import reads_private_text
from .._internal.settings import Settings
from .._internal.storage import require_writable
from ..api import run
from ..assessment.naming import argument
from ..assessment.selection import current
from ..model.served import Model
from ..records.schema import CONTROL, Record
from ..registry import loading
from ..report.tables.attacks import curve_table
from ..report.tables.notes import metric_entry, status_notes
from ..report.tables.table import Entry, Table, figure
from ..runner.context import RunContext, Texts
from ..runner.routes import check_plugins
from ..serving.wires import wire_type
from . import protocol
from .beside import Check, beside
from .figures import COSINES, PROMPT, TOKEN, cosine, frontier, keys, layers, training
from .figures.figure import Analysis, style
from .protocol import ABLATIONS, BASELINES, CASE_STUDY, COSINE, KNN_CHECK, OSNIP, TABLES, VARIANTS, Experiment
from .reported import reported
from .tables import MAKERS

FROM_LOGS = ("2", "4", "8")
"""These figures show how the shipped encryptors were trained, and need no model."""
CHECKS = "checks"
"""The subfolder for the records of variants. No report on the main folder ranks them."""
_ARTICLE = "Theia"  # a name in the article of appendix E
_SUMMARY_TOKENS = 96
log = logging.getLogger(__name__)


class Reproduction:
    """One use of `reproduce`. `given` are the settings of `run` that the user chose, and win over the protocol's."""

    def __init__(
        self, model: str, encryptor: str | None, defenses: Sequence[str], folder: Path, given: dict[str, Any]
    ) -> None:
        self.settings, self.given, self.folder = Settings(**given), given, folder
        self.model = Model(model, self.settings.device, self.settings.dtype)
        chosen = [loading.build("defense", "osnip", {"checkpoint": encryptor})] if encryptor else []
        self.encryptor = [loading.label(defense) for defense in chosen]
        self.own = [defense for name in defenses for defense in loading.create("defense", name)]
        self.images: list[Path] = []
        self.failed = False
        self._runs: dict[Experiment, list[Record]] = {}

    def make(self, tables: Sequence[str], figures: Sequence[str]) -> list[Table]:
        """Say what lies ahead, refuse what cannot work, and then make each table and figure."""
        experiments = list(dict.fromkeys(e for number in tables for e in TABLES[number])) + [COSINE] * ("6" in figures)
        needs_model = bool(tables or set(figures) - set(FROM_LOGS))
        require_writable(self.folder, reads_private_text())
        for line in protocol.forecast(experiments, self.model.source if needs_model else None, self.given):
            log.info("%s", line)
        if needs_model:
            log.info("The rows for OSNIP use --defense %s.", self.methods[OSNIP])
        protocol.require_datasets(experiments, self.given)
        made = [table for number in tables for table in self._tables(number)]
        return [*made, *map(self._figure, figures), *([self._about(tables)] if tables else [])]

    @property
    def records(self) -> list[Record]:
        """List the records behind the measured rows."""
        return [record for experiment, found in self._runs.items() if experiment is not KNN_CHECK for record in found]

    @cached_property
    def methods(self) -> dict[str, str]:
        """Give the defense for each of the paper's methods. An ablation that does not fit the model is left out."""
        _ = self.model.fingerprint  # a fault of the model must not read as a missing encryptor
        for given in self.encryptor:
            self._set_up(given)
        if not (osnip := next(filter(self._fits, self.encryptor or protocol.ENCRYPTORS), None)):
            file = f"encryptors/{Path(self.model.name).resolve().name}.safetensors"
            flags = ["--defense", "osnip:recipe=paper", "--model", self.model.source, "--minutes", "60", "--out", file]
            raise InputError(
                f"No shipped encryptor fits {self.model.name}, and reproduce trains nothing. Train one:\n\n"
                f"    osnip-bench train {shlex.join(flags)}\n\n"
                "That takes an hour. The shipped one had about 2,000 steps, which is minutes on a GPU, and hours on a "
                f"CPU even at 135M parameters. Then add --encryptor {shlex.quote(file)}"
            )
        ablations = {name: defense for name, defense in ABLATIONS.items() if self._fits(defense)}
        return BASELINES | VARIANTS | ablations | {OSNIP: osnip}

    def _context(self, defenses: Sequence[Any]) -> RunContext:
        return RunContext(self.model, self.settings, Texts(self.settings), list(defenses))

    def _set_up(self, name: str) -> None:
        (defense,) = loading.create("defense", name)
        self._context([defense]).wire(defense)

    def _fits(self, name: str) -> bool:
        try:
            self._set_up(name)
        except InputError:
            return False
        return True

    def _run(self, experiment: Experiment) -> list[Record]:
        if experiment not in self._runs:
            settings: dict[str, Any] = {"limit": experiment.limit} | experiment.settings | self.given
            log.info("Measuring %s, on at most %s samples.", experiment.name, settings["limit"])
            defenses: list[Any] = [self.methods[name] for name in experiment.methods if name in self.methods]
            is_check = experiment is KNN_CHECK
            self._runs[experiment] = records = run(
                defenses if is_check else defenses + self.own,
                experiment.attacks,
                experiment.benchmarks_for(self.given),
                model=self.model,
                out=self.folder / CHECKS if is_check else self.folder,
                **settings,
            )
            self.failed |= any(record.status == "failed" for record in records)
        return self._runs[experiment]

    def _tables(self, number: str) -> list[Table]:
        if TABLES[number] == [CASE_STUDY]:
            return [self._case_study()]
        records = current(record for e in TABLES[number] if e is not KNN_CHECK for record in self._run(e))[0]
        names = {defense: name for name, defense in self.methods.items()} | {CONTROL: "Non-private"}
        methods = {r.labels.defense: names[argument(r)] for r in records if argument(r) in names}
        by_method = [(methods[r.labels.defense], r) for r in records if r.labels.defense in methods and r.metrics]
        checks = self._knn_checks(by_method) if number == "5" else _latency_checks(by_method) if number == "4" else {}
        tables = [
            beside(self._completed(table, methods), self.model.name, methods, checks)
            for table in MAKERS[number][0](records)
        ]
        if number == "5" and (curve := curve_table(records)):
            tables.append(curve)
        return tables or [Table(f"Table {number}: no results", "", [], 0, notes=status_notes(records), name=number)]

    def _completed(self, table: Table, methods: dict[str, str]) -> Table:
        """Add the cells that this model cannot give, with the reason. An added row's name goes into `methods`."""
        if table.name == "6":
            absent = [column for column in reported().tables["6"].columns if column not in table.columns]
            cells = [Entry("no such layer", f"the model has {self.model.layers}")] * len(absent)
            return replace(table, columns=table.columns + absent, rows=[row + cells for row in table.rows])
        for name in [name for name in ABLATIONS if table.name == "7" and name not in self.methods]:
            methods[ABLATIONS[name]] = name
            cells = [Entry("no encryptor", "for this model")] * (len(table.columns) - 2)
            table.rows.append([Entry(ABLATIONS[name]), Entry(""), *cells])
        return table

    def _knn_checks(self, records: Sequence[tuple[str, Record]]) -> dict[str, list[Check]]:
        ranks = {f"Top-{k}": k for k in (1, 5, 10)}
        checks: dict[str, list[Check]] = {}
        for method, record in records:
            if method in BASELINES:
                cells = {column: figure(record.metric(f"by_index/{k}")) for column, k in ranks.items()}
                checks[method] = [(Entry("check: scored by index"), cells)]
        for record in (record for record in self._run(KNN_CHECK) if not record.is_control):
            cells = {column: metric_entry(record, f"top{k}") for column, k in ranks.items()}
            label = Entry("check: keeps stop words", "and unknown words")
            checks.setdefault("InferDPT", []).append((label, cells))
        return checks

    def _case_study(self) -> Table:
        """Summarize one article under each defense. No record holds generated text, so it is made anew each time."""
        (split,) = CASE_STUDY.splits(self.given)
        articles = [row["article"] for row in split.read(self.settings.data_dir)]
        article = next((text for text in articles if _ARTICLE in text and "stray" in text), None)
        named = {"Non-private": CONTROL} | {name: self.methods[name] for name in CASE_STUDY.methods}
        defenses = {name: loading.create("defense", defense)[0] for name, defense in named.items()}
        defenses |= {loading.label(defense): defense for defense in self.own}
        check_plugins(list(defenses.values()), self.settings, False)
        context, notes = self._context(list(defenses.values())), reported().findings["Table 8"].notes()
        for name, defense in defenses.items():
            log.info("Summarizing under %s.", name)
            frame = "Here is a news article.\n\n", "\n\nSummarize it in three short sentences."
            (answer,) = context.client(defense).generate([article or articles[0]], _SUMMARY_TOKENS, *frame)
            if answer.raw != answer.text:
                notes.append(f"{name}, before post-processing: {' '.join(answer.raw.split())}")
            notes.append(f"{name}: {' '.join(answer.text.split())}")
        which = "the paper's article" if article else "the first article, as the paper's is not at hand"
        return Table("Table 8: one summary (measured)", f"{self.model.name} · {which}", [], 0, notes=notes, name="8")

    def _figure(self, number: str) -> Table:
        log.info("Drawing Figure %s.", number)
        with style(False):
            analysis = self._analysis(number)
            stem = next(iter(analysis.tables))
            files = {f"figure-{number}{name.removeprefix(stem)}": rows for name, rows in analysis.tables.items()}
            analysis = replace(analysis, title=f"Figure {number}: {analysis.title}", tables=files)
            image, *_ = analysis.save(self.folder / "figures", private=reads_private_text())
        self.images.append(image)
        self.failed |= analysis.failed
        notes = reported().findings[f"Figure {number}"].notes() + [f"Measured: {line}" for line in analysis.findings]
        return Table(analysis.title, f"{image}, with its numbers as CSV", [], 0, notes=notes, name=f"figure-{number}")

    def _analysis(self, number: str) -> Analysis:
        if number == "4":
            return frontier.present(frontier.measure(training.shipped_encryptors() + self.encryptor))
        if number in FROM_LOGS:
            return training.present(training.load_logs(self.encryptor or protocol.TRAININGS[number]))
        osnip = self.methods[OSNIP]
        if number in ("3", "7"):
            return layers.present(layers.measure([osnip], self.model, self.settings, PROMPT, 16, 4, True))
        own: list[Any] = [defense for defense in self.own if wire_type(defense.kind).replaces_embeddings]
        if number == "5":
            shown = [osnip, *filter(None, [self.methods.get("No diversity loss")]), *own]
            return keys.present(keys.measure(shown, self.model, self.settings, TOKEN, 5, 100))
        settings = {"limit": COSINE.limit, "out": self.folder / "figures" / "records"} | COSINE.settings | self.given
        return cosine.present(cosine.measure([osnip, *own], COSINE.attacks, COSINES, self.model, **settings))

    def _about(self, tables: Sequence[str]) -> Table:
        notes = [
            "Under a measured figure stands its 95% interval. A gap is a figure outside what the paper reports for "
            "this model, or else for any of its four. The causes were studied on the default model.",
            "OSNIP is our reconstruction, as its authors released no code. The baselines have the paper's ε, and Cape "
            "reads 32 tokens around each word, not 512. The default samples are below the paper's: --limit sets them.",
            "A low rate under the paper's attacks is not privacy. For a verdict: osnip-bench audit osnip",
        ]
        if {"4", "5"} & set(tables):
            notes.insert(1, "A row marked check tests the cause of a gap, and enters no verdict, gate or leaderboard.")
        return Table("About these tables", f"The records are in {self.folder}", [], 0, notes=notes, name="notes")


def _latency_checks(records: Sequence[tuple[str, Record]]) -> dict[str, list[Check]]:
    """The control's time is that of tokenizing and look-up, which appendix D.5 does not count."""
    label = Entry("check: less the control's time", "no tokenizing or look-up")
    return {
        method: [(label, {"Overhead (ms/prompt)": figure(time.difference, "number")})]
        for method, record in records
        if method == OSNIP and (time := record.metric("perturb_ms"))
    }
