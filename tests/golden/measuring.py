"""Run the cases, and compare their numbers with those in numbers.json."""

import contextlib
import functools
import json
import math
import shutil
import zlib
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import torch
from everything import Everything, built_in
from marked import write_secrets

from osnip_bench import Benchmark, Model, run

from .cases import CASES, Case

HERE = Path(__file__).resolve().parent
FILE = HERE / "numbers.json"
RELEASED = HERE.parent / "released" / "93bdbed"
"""Its model is stored, like the models here, as another release of transformers may draw other weights."""
REFRESH = "PYTHONPATH=tests .venv/bin/python -m golden.refresh"
ROLES = ("defense", "attack", "benchmark")
SAMPLES = 4
RELATIVE, ABSOLUTE = 2e-4, 2e-4
"""Room for another CPU's rounding. Counts must match."""


class Wire(Benchmark):
    """What a defense sends: its length, and two sums in which each coordinate of each position has its own weight."""

    def samples(self):
        return [*self.context.prompts(), "Zork paid 250 to Alice, in Köln!"][-SAMPLES:]

    def evaluate(self, client, batch):
        values = []
        # A benchmark is refused a split's states, which are no input of the model.
        for message in client._wire.send(batch, 0) if client.kind == "states" else client.send(batch):
            sent = message.embeddings.double().flatten()
            angles = torch.arange(len(sent), dtype=torch.float64) ** 2
            sums = {"sine": float(sent @ angles.sin()), "cosine": float(sent @ angles.cos())}
            values.append({"positions": len(message.embeddings), **sums})
        return values


class _Listener:
    """A client that adds up the log-likelihoods that it gives."""

    def __init__(self, client):
        self.client, self.total = client, 0.0

    def __getattr__(self, name):
        return getattr(self.client, name)

    def score(self, *arguments, **keywords):
        scores = self.client.score(*arguments, **keywords)
        self.total += sum(sum(score.log_likelihoods) for score in scores)
        return scores


@contextlib.contextmanager
def _with_likelihoods():
    """A random model picks the same choice whatever it is asked, so accuracies get their likelihoods beside them."""

    def listening(evaluate):
        def one_by_one(self, client, batch):
            for sample in batch:
                listener = _Listener(client)
                (values,) = evaluate(self, listener, [sample])
                yield {**values, "log_likelihood": listener.total}

        return lambda *arguments: list(one_by_one(*arguments))

    classes = [_plugin("benchmark", name) for name in built_in("benchmark")]
    patches = [mock.patch.object(cls, "evaluate", listening(cls.evaluate)) for cls in classes if cls.needs_floor]
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


class Bench:
    """The model, data and files of the cases, in `folder`."""

    def __init__(self, folder):
        self.folder, self.parts = folder, Everything(folder)
        for model in ("bert", "roberta", "t5"):
            shutil.copytree(HERE / model, folder / model, dirs_exist_ok=True)
        shutil.copy(RELEASED / "osnip.safetensors", folder)
        shutil.copy(HERE / "stained-glass.safetensors", folder)
        shutil.copy(HERE.parent / "merging.py", folder)
        shutil.copy(HERE / "telling.py", folder)
        self.model = Model(RELEASED / "model", device="cpu", dtype="float32")

    def measure(self, case):
        """For each cell of the case, its numbers and the versions that they belong to."""
        spec = case.spec if case in CASES else self.parts.spec(case.spec)
        if case.role == "defense":
            plugins = {"defense": spec, "benchmark": Wire()}
        else:
            plugins = {"defense": case.defenses, case.role: spec}
        settings = {"data_dir": self.parts.mirror, "out": "records", "progress": False, **self.parts.texts}
        settings |= {"wire_dtype": case.wire_dtype, "save_samples": case.role == "attack"}
        settings |= {"sends": case.sends, "key_scope": case.key_scope}
        settings["limit"] = None if case.secrets else SAMPLES
        if case.secrets:
            settings["data"] = write_secrets(self.folder)
        with contextlib.chdir(self.folder), _with_likelihoods():
            records = run(**plugins, model=self.model, **settings)
        assert [record.reason for record in records if record.status == "failed"] == []
        if case.role == "defense":
            records = [record for record in records if record.spec.defense.name == case.plugin]
        cells = {_name(case, record): _cell(case, record) for record in records if record.status != "not_applicable"}
        assert any(cell["numbers"] for cell in cells.values()), f"{case} gives no numbers. Give it a line in cases.py."
        return cells


def all_cases():
    """Those that are listed, and one for each built-in plug-in that is not."""
    listed = {(case.role, case.plugin) for case in CASES}
    others = [Case(role, name) for role in ROLES for name in built_in(role) if (role, name) not in listed]
    return sorted([*CASES, *others], key=str)


def unversioned_moves(stored, measured):
    """A sentence for each cell whose numbers moved while its versions stayed."""
    moves = []
    for name, cell in measured.items():
        if name in stored and stored[name]["versions"] == cell["versions"]:
            old, new = stored[name]["numbers"], cell["numbers"]
            if moved := [metric for metric in old | new if not _same(old.get(metric), new.get(metric))]:
                moves.append(f"{name}: {moved[0]} was {old.get(moved[0])}, and is {new.get(moved[0])}.")
    return moves


def explain(moves):
    advice = (
        "Results moved, and no version did, so stored records would be reused with the old numbers. Undo the change, "
        "or raise `result_version` in each plug-in whose results it moves (the scoring version, if scoring changed), "
        f"and run: {REFRESH}"
    )
    return "\n".join([*moves, advice])


def versions(cells):
    return {name: cell["versions"] for name, cell in cells.items()}


def read(path=FILE):
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def write(cases, path=FILE):
    """A line for each cell, so that a diff shows which ones moved."""
    blocks = []
    for case, cells in cases.items():
        lines = ",\n".join(f"    {json.dumps(name)}: {json.dumps(cell)}" for name, cell in cells.items())
        blocks.append(f"  {json.dumps(case)}: {{\n{lines}\n  }}")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


def _name(case, record):
    if case.role == "defense":
        return "sent"
    task = record.spec.attack or record.spec.benchmark
    return f"{task.name} under {record.labels.defense}"


def _cell(case, record):
    names = {(case.role, case.plugin), ("defense", record.spec.defense.name)}
    if case.role != "defense":
        names.add((case.role, getattr(record.spec, case.role).name))  # a member of a group has its own version
    names = {(role, name) for role, name in names if name in built_in(role)}
    found = {name: vars(_plugin(role, name)).get("result_version", 1) for role, name in sorted(names)}
    if case.role != "defense" and "scoring" in record.contents:
        found["scoring"] = record.contents["scoring"]
    found["data"] = record.spec.data["content"][:8]  # other test data rightly gives other numbers
    timed, numbers = "hardware" in record.contents.get("benchmark", {}), {}
    for sample in record.samples:
        for metric, (part, whole) in sample.values.items():
            if metric == "bytes" or not timed:
                numbers.setdefault(metric, []).append(_short(part / (whole or 1)))
        if case.role == "attack" and not case.secrets:  # a guess may change and be as wrong as before
            numbers.setdefault("checksum of the guess", []).append(zlib.crc32(sample.saved["recovered"].encode()))
    if case.role != "defense" and not timed:
        numbers |= {f"overall {name}": [_short(m.value)] for name, m in record.metrics.items() if m.value is not None}
    return {"versions": found, "numbers": numbers}


@functools.cache
def _plugin(role, name):
    (point,) = entry_points(group=f"osnip_bench.{role}s", name=name)
    return point.load()


def _short(value):
    return int(value) if value == round(value) else float(f"{value:.6g}")


def _same(old, new):
    if old is None or new is None or len(old) != len(new):
        return False
    return all(
        a == b if type(a) is type(b) is int else math.isclose(a, b, rel_tol=RELATIVE, abs_tol=ABSOLUTE)
        for a, b in zip(old, new, strict=True)
    )
