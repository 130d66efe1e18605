"""Finds lm-eval's task files, and builds its tasks on rows that the harness has read."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from osnip_bench import InputError

Config = dict[str, Any]
Rows = list[dict[str, Any]]

_NAME = re.compile(r"""^["']?(task|group)["']?: *["']?([^\s"'\[]+)""", re.MULTILINE)


def task_file(relative: str) -> Path:
    return Path(str(distribution("lm_eval").locate_file("lm_eval/tasks"))) / relative


@cache
def _index() -> tuple[dict[str, Path], set[str]]:
    """Each task's file, and the groups' names. It searches the files' text: a TaskManager takes 20 s to parse them."""
    tasks: dict[str, Path] = {}
    groups = set()
    for path in sorted(task_file("").rglob("*.yaml"), key=Path.as_posix):
        names = dict(_NAME.findall(path.read_text(encoding="utf-8", errors="replace")))
        if "group" in names:
            groups.add(names["group"])
        elif names:
            tasks.setdefault(names["task"], path)
    return tasks, groups


def find_file(name: str) -> Path:
    tasks, groups = _index()
    if name in tasks:
        return tasks[name]
    nearest = get_close_matches(name.lower(), tasks, n=1, cutoff=0.5)
    fault = f"'{name}' is a group in lm-eval, not one task." if name in groups else f"lm-eval has no task '{name}'."
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    raise InputError(f"{fault}{hint} `lm-eval ls subtasks` lists the tasks.")


def read_config(path: Path) -> Config:
    from lm_eval.tasks._yaml_loader import load_yaml

    try:
        with _silence():
            return load_yaml(path)
    except ImportError as error:
        raise InputError(f"lm-eval's {path.name} needs a package that is not installed: {error}") from error


def scored_split(config: Config) -> str:
    return config.get("test_split") or config["validation_split"]


def example_split(config: Config) -> str | None:
    """Where lm-eval takes few-shot examples from, or None if the task file holds them itself."""
    fewshot = config.get("fewshot_config") or {}
    if named := fewshot.get("split", config.get("fewshot_split")):
        return named
    if fewshot.get("samples") is not None:
        return None
    return config.get("training_split") or config.get("validation_split") or scored_split(config)


def build_task(config: Config, shots: int, splits: Mapping[str, Rows]) -> Any:
    """lm-eval's task object. `splits` holds the scored split, and that of the examples if there are shots."""
    from datasets import Dataset
    from lm_eval.api.task import ConfigurableTask

    _remember_templates()
    fewshot = (config.get("fewshot_config") or {}) | {"split": example_split(config)}
    overrides: Config = {
        "custom_dataset": lambda **_: {name: Dataset.from_list(rows) for name, rows in splits.items()},
        "training_split": None,
        "validation_split": None,
        # Only under this name does lm-eval keep a document out of its own examples.
        "test_split": scored_split(config),
        "num_fewshot": shots,
        "fewshot_config": fewshot if shots else {"split": None, "samples": []},
    }
    with _silence():
        task = ConfigurableTask(config=config | overrides)
    available = len(task.sampler.df) - (example_split(config) == scored_split(config))
    if shots and shots > available:
        raise InputError(f"shots={shots} is refused: {config['task']} has only {available} examples.")
    return task


@cache
def _remember_templates() -> None:
    """lm-eval compiles a template each time it renders one, which takes minutes on 5-shot MMLU."""
    from lm_eval.utils import env

    env.from_string = cache(env.from_string)


@contextmanager
def _silence() -> Iterator[None]:
    import datasets

    logger = logging.getLogger("lm_eval")
    level, had_bars = logger.level, datasets.is_progress_bar_enabled()
    logger.setLevel(logging.ERROR)
    datasets.disable_progress_bars()
    try:
        yield
    finally:
        logger.setLevel(level)
        if had_bars:
            datasets.enable_progress_bars()
