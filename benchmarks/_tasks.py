"""Runs lm-eval's tasks through a defense: lm-eval writes the prompts and marks the answers, and the client scores."""

import hashlib
import json
import logging
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib.metadata import distribution, version
from itertools import groupby, islice
from pathlib import Path
from typing import Any, ClassVar, Literal

from osnip_bench import Benchmark, BenchmarkContext, Client, InputError, Measure, PluginError, Question, Value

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


COUNT = Measure("sum", "count")


@dataclass(frozen=True)
class Document:
    """A sample as lm-eval renders it. `requests` are lm-eval's, and each choice of `questions` is one of them."""

    task: Any
    requests: list[Any]
    questions: list[Question]


class Scoped(Benchmark):
    """The option that lm-eval's tasks and their groups share."""

    needs_floor: ClassVar[bool] = True

    scope: Literal["context", "all"] = "context"
    """What is protected: the question's text alone, or its choices too. Few-shot examples never are."""


class TaskBenchmark(Scoped):
    """A sample is one document of one of its tasks."""

    batch_size = 64
    _examples: str = ""

    @abstractmethod
    def build(self, context: BenchmarkContext) -> list[Any]:
        """lm-eval's task objects."""

    def setup(self, context: BenchmarkContext) -> None:
        self.tasks = {task.task_name: task for task in self.build(context)}
        self.documents: dict[str, Document] = {}
        examples = json.dumps([task.sampler.df for task in self.tasks.values()], sort_keys=True)
        self._examples = hashlib.sha256(examples.encode()).hexdigest()

    def fingerprint(self) -> dict[str, str]:
        return {"lm_eval": version("lm_eval"), "examples": self._examples}

    def samples(self) -> list[dict[str, Any]]:
        return [{"task": name, "doc": doc} for name, task in self.tasks.items() for doc in task.task_docs.to_list()]

    def evaluate(self, client: Client, batch: Sequence[dict[str, Any]]) -> list[dict[str, Value]]:
        documents = [self.document(sample) for sample in batch]
        scores = iter(client.score([question for document in documents for question in document.questions]))
        results = []
        for document in documents:
            scored = list(islice(scores, len(document.questions)))
            responses = [pair for score in scored for pair in zip(score.log_likelihoods, score.greedy, strict=True)]
            results.append(self.mark(document, responses) | {"truncated": float(any(s.truncated for s in scored))})
        return results

    def document(self, sample: Mapping[str, Any]) -> Document:
        """Rendered once, for all defenses."""
        content = json.dumps(sample, sort_keys=True)
        if content not in self.documents:
            task = self.tasks[sample["task"]]
            # Seeded by the document, so that its examples are the same whichever others run.
            task.set_fewshot_seed(content)
            self.documents[content] = _render(task, sample["doc"], self.scope == "all")
        return self.documents[content]

    def mark(self, document: Document, responses: Sequence[Any]) -> dict[str, Value]:
        """lm-eval's own metrics, from one response to each request."""
        task, requests = document.task, document.requests
        for request, response in zip(requests, responses, strict=True):
            request.resps = [response]
        first = task._filters[0]
        first.apply(requests)
        marks = task.process_results(requests[0].doc, [request.filtered_resps[first.name] for request in requests])
        # For a perplexity, lm-eval gives the log-likelihood.
        values: dict[str, Value] = {
            name: -float(marks[name]) if measure.aggregate == "exp" else float(marks[name])
            for name, measure in self.metrics().items()
            if name in marks
        }
        if not values:
            raise PluginError(f"lm-eval's {task.task_name} gave none of the metrics that its file lists.")
        return values


def _render(task: Any, doc: dict[str, Any], protect_choices: bool) -> Document:
    prefix, shots = task.doc_to_prefix(doc), task.config.num_fewshot
    bare = task.fewshot_context(doc, 0, gen_prefix=prefix)
    whole = task.fewshot_context(doc, shots, gen_prefix=prefix) if shots else bare
    requests = task.construct_requests(doc, whole, metadata=(task.task_name, 0, 1))
    requests = requests if isinstance(requests, list) else [requests]

    description = task.resolve_field(doc, task.config.description) or ""
    # Where the choices lie in the context, as in WinoGrande, there is one context for each.
    wholes, bares = (whole, bare) if isinstance(whole, list) else ([whole], [bare])
    private = {text: alone.removeprefix(description) for text, alone in zip(wholes, bares, strict=True)}
    questions = []
    for text, group in groupby(requests, lambda request: request.args[0]):
        context = private[text] if text else ""  # mutual information also scores the choices after no text
        if not text.endswith(context):
            raise PluginError(f"Cannot tell the document from the examples in a prompt of {task.task_name}.")
        choices = tuple(request.args[1] for request in group if request.request_type == "loglikelihood")
        questions.append(Question(context, choices, text.removesuffix(context), protect_choices))
    return Document(task, requests, questions)
