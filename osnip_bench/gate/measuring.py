"""Runs what `--update` was asked for. Each search of `auto` runs alone, so that its records are known as its own."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._internal.settings import Settings
from ..api import run
from ..data.prompt_sets import PromptSet
from ..records.schema import Record
from ..registry.arguments import auto_options, is_auto, unparse
from ..runner.context import Texts
from ..runner.plan import listed
from ..runner.run import SuiteRun
from ..suites.suite import Suite, load_suite
from .baseline import settings_of
from .searches import AUTO, control_of, is_finalist, needs_control, search_of, subject


def measure(
    defense: Any, attack: Any, benchmark: Any, suite: str | Path | None, arguments: dict[str, Any]
) -> tuple[list[Record], list[Record]]:
    """Return the cells of a run, with one record for each search, and descriptions of the searches' controls."""
    # Only saved samples say which of a prompt's secrets got out. They never leave this process.
    arguments = arguments | {"out": None, "save_samples": True}
    loaded = suite if isinstance(suite, Suite) else load_suite(suite) if suite else None
    parts = loaded.parts if loaded else []
    if not any(map(is_auto, [*listed(attack), *(name for part in parts for name in part.attacks)])):
        return list(run(defense, attack, benchmark, suite=loaded, **arguments)), []

    def run_parts(attacks: list[Any], benchmarks: Any, chosen: list[Any]) -> list[Record]:
        return list(run(defense, attacks, benchmarks, suite=loaded and replace(loaded, parts=chosen), **arguments))

    # A mistake in the last search must not wait for the first to end.
    settings = {name: value for name, value in arguments.items() if name in Settings.model_fields}
    data_dir = SuiteRun(defense, attack, benchmark, arguments["model"], loaded, settings).settings.data_dir
    plain = [replace(part, attacks=_named(part.attacks)) for part in parts if _named(part.attacks) or part.benchmarks]
    records = run_parts(_named(attack), benchmark, plain) if plain or _named(attack) or listed(benchmark) else []
    runs: list[tuple[list[Any], list[Any]]] = [([name], []) for name in _searches(attack)]
    runs += [([], [replace(part, attacks=[name], benchmarks=[])]) for part in parts for name in _searches(part.attacks)]
    controls = []
    for attacks, chosen in runs:
        by_subject: dict[str, list[Record]] = {}
        for record in run_parts(attacks, (), chosen):
            if record.spec.attack:
                by_subject.setdefault(subject(record), []).append(record)
        for group in by_subject.values():
            if any(map(is_finalist, group)):
                records.append(search_of(group, partial(prompts_of, data_dir=data_dir)))
                controls += [control_of(record) for record in group if needs_control(record)]
            elif not group[0].is_control or len(by_subject) == 1:  # every entrant failed, or none applied
                records += group
    return records, controls


def prompts_of(record: Record, **machine: Any) -> PromptSet:
    """Load the prompts that a record names, from the working directory."""
    return Texts(Settings(**settings_of(record, Path()), **machine)).prompt_set


def _named(attacks: Any) -> list[Any]:
    return [attack for attack in listed(attacks) if not is_auto(attack)]


def _searches(attacks: Any) -> list[str]:
    asked = (options for attack in listed(attacks) if is_auto(attack) for options in auto_options(attack))
    return [unparse(AUTO, options.changed_options()) for options in asked]
