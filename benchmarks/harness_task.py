"""Any task of lm-eval, by name."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from pydantic import NonNegativeInt

from osnip_bench import BenchmarkContext, Client, Flag, InputError, Measure, Split, Value

from ._tasks import COUNT, Config, TaskBenchmark, build_task, example_split, find_file, read_config, scored_split
from .closed import Closed

NEW_TOKENS = 256
"""lm-eval's default, for a task that names no length."""


class LmEvalTask(TaskBenchmark):
    """Any one task of lm-eval (Gao et al. 2024), such as lm-eval:task=sciq."""

    result_version = 1

    task: str
    """The task's name in lm-eval."""
    shots: NonNegativeInt | None = None
    """How many solved examples come before the question. They are public. The default is the task's own."""

    @cached_property
    def definition(self) -> Config:
        config = {"output_type": "generate_until"} | read_config(find_file(self.task))
        if reason := _obstacle(config):
            raise InputError(f"lm-eval's task '{self.task}' cannot run through a defense: {reason}.")
        return config

    @property
    def shot_count(self) -> int:
        return (self.definition.get("num_fewshot") or 0) if self.shots is None else self.shots

    @property
    def generates(self) -> bool:
        return self.definition["output_type"] == "generate_until"

    def datasets(self) -> Sequence[Split]:
        config = self.definition
        names = dict.fromkeys([scored_split(config), example_split(config) if self.shot_count else None])
        splits = [Split(config["dataset_path"], config.get("dataset_name"), name) for name in names if name]
        # A task file gives no official size, without which a record cannot say that its data is partial.
        sized = {str(split): split for split in Closed().datasets()}
        return [sized.get(str(split), split) for split in splits]

    def metrics(self) -> Mapping[str, Measure]:
        kept = {name: measure for name, measure in _measures(self.definition).items() if measure}
        rates_first = dict(sorted(kept.items(), key=lambda item: item[1].unit != "rate"))
        return rates_first | {"truncated": COUNT} | ({"empty": COUNT} if self.generates else {})

    def build(self, context: BenchmarkContext) -> list[Any]:
        splits = {split.split: context.rows(split) for split in self.datasets()}
        return [build_task(self.definition, self.shot_count, splits)]

    def details(self) -> dict[str, Any]:
        return {"shots": self.shot_count, "filter": self.tasks[self.task]._filters[0].name}

    def evaluate(self, client: Client, batch: Sequence[dict[str, Any]]) -> list[dict[str, Value]]:
        if not self.generates:
            return super().evaluate(client, batch)
        settings = self.tasks[self.task].config.generation_kwargs
        new_tokens = settings.get("max_gen_toks") or settings.get("max_new_tokens") or NEW_TOKENS
        stops = [settings["until"]] if isinstance(settings["until"], str) else settings["until"] or []
        results = []
        for public, group in groupby(map(self.document, batch), lambda document: document.questions[0].public):
            documents = list(group)
            answers = client.generate([document.questions[0].context for document in documents], new_tokens, public)
            for document, answer in zip(documents, answers, strict=True):
                text = min((answer.text.split(stop)[0] for stop in stops if stop), key=len, default=answer.text)
                counts = {"truncated": float(answer.truncated), "empty": float(not text.strip())}
                results.append(self.mark(document, [text]) | counts)
        return results

    def flags(self, client: Client) -> list[Flag]:
        names = ", ".join(name for name, measure in _measures(self.definition).items() if measure is None)
        return [Flag("metrics-left-out", f"Left out, as they are no means over samples: {names}.")] if names else []


def _obstacle(config: Config) -> str | None:
    loading = set(config.get("dataset_kwargs") or {}) - {"trust_remote_code"}
    if "class" in config:
        return "it is a Python class, not a task file"
    if config["output_type"] not in ("multiple_choice", "loglikelihood", "generate_until"):
        return f"its requests are of the type {config['output_type']}. For a perplexity, use the benchmark wikitext"
    if config.get("unsafe_code"):
        return "it runs code that the model writes"
    if config.get("doc_to_image") or config.get("doc_to_audio"):
        return "it needs images or sound"
    if config.get("repeats", 1) > 1 or (config.get("generation_kwargs") or {}).get("do_sample"):
        return "it samples its answers, and decoding here is greedy"
    named = config.get("dataset_path") and (config.get("test_split") or config.get("validation_split"))
    if loading or config.get("custom_dataset") or not named:
        return "its data is not a plain split of a Hub dataset"
    if not any(_measures(config).values()):
        return f"none of its metrics ({', '.join(_measures(config))}) is a mean over samples"
    return None


def _measures(config: Config) -> dict[str, Measure | None]:
    """Each of the task's metrics, with None for one that cannot be paired sample by sample."""
    from lm_eval.api.metrics import mean, perplexity
    from lm_eval.api.registry import DEFAULT_METRIC_REGISTRY, get_metric_aggregation

    entries = config.get("metric_list") or [{"metric": name} for name in DEFAULT_METRIC_REGISTRY[config["output_type"]]]
    measures: dict[str, Measure | None] = {}
    for entry in entries:
        name = getattr(entry["metric"], "__name__", entry["metric"])
        aggregation = entry.get("aggregation") or get_metric_aggregation(name)
        if aggregation in ("mean", mean):
            is_rate = name.startswith("acc") or name in ("exact_match", "em", "f1")
            measures[name] = Measure("mean", "rate" if is_rate else "number")
        else:
            measures[name] = Measure("exp", "number") if aggregation in ("perplexity", perplexity) else None
    return measures
