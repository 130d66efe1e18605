"""Runs the cells that `check --update` is given, with one record for each search of `auto`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._internal.settings import Settings
from ..api import run
from ..assessment.selection import grouped
from ..data.prompt_sets import PromptSet
from ..records.schema import Record
from ..registry.arguments import auto_options, is_auto, unparse
from ..runner.context import Texts
from ..runner.run import SuiteRun
from ..scoring.worst import is_finalist
from ..suites.suite import Suite
from .baseline import settings_of
from .searches import AUTO, search_of, subject


def measure(defense: Any, suite: Suite, arguments: dict[str, Any]) -> list[Record]:
    """Run a suite with the keywords of `run`. Each search runs by itself, to keep its records apart."""
    # Only saved samples say which of a prompt's secrets got out. They never leave this process.
    arguments = arguments | {"out": None, "save_samples": True}
    run_suite = partial(run, defense, **arguments)
    searches = [
        replace(part, attacks=[unparse(AUTO, options.changed_options())], benchmarks=[])
        for part in suite.parts
        for attack in filter(is_auto, part.attacks)
        for options in auto_options(attack)
    ]
    if not searches:
        return list(run_suite(suite=suite))
    # A mistake in the last search must not wait for the first to end.
    settings = {name: value for name, value in arguments.items() if name in Settings.model_fields}
    data_dir = SuiteRun(defense, (), (), arguments["model"], suite, settings).settings.data_dir
    named = [replace(part, attacks=[attack for attack in part.attacks if not is_auto(attack)]) for part in suite.parts]
    named = [part for part in named if part.attacks or part.benchmarks]
    records = list(run_suite(suite=replace(suite, parts=named))) if named else []
    for search in searches:
        attacks = [record for record in run_suite(suite=replace(suite, parts=[search])) if record.spec.attack]
        groups = grouped(attacks, subject)
        for group in groups:
            if any(map(is_finalist, group)):
                records.append(search_of(group, partial(prompts_of, data_dir=data_dir)))
            elif not group[0].is_control or len(groups) == 1:  # every entrant failed, or none applied
                records += group
    return records


def prompts_of(record: Record, **machine: Any) -> PromptSet:
    """Load the prompts that a record names, from the working directory."""
    return Texts(Settings(**settings_of(record, Path()), **machine)).prompt_set
