"""The ten closed-ended tasks of the OSNIP paper's Table 1, as lm-eval (Gao et al. 2024) defines them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import Field

from osnip_bench import Benchmark, BenchmarkContext, Client, InputError, Measure, Split, Value

from ._tasks import COUNT, Rows, Scoped, TaskBenchmark, build_task, read_config, task_file

ACCURACY = {"acc": Measure(), "truncated": COUNT}
NORMALISED = {"acc_norm": Measure(), **ACCURACY}
MMLU_EXAMPLES = Split("cais/mmlu", "all", "dev", 285)

MmluShots = Annotated[int, Field(ge=0, le=5)]


class ClosedTask(TaskBenchmark):
    """One of the ten. `file` is its definition, within lm-eval's folder of tasks."""

    measures: ClassVar[Mapping[str, Measure]] = ACCURACY
    file: ClassVar[str]
    split: ClassVar[Split]

    def datasets(self) -> Sequence[Split]:
        return [self.split]

    def build(self, context: BenchmarkContext) -> list[Any]:
        return [build_task(read_config(task_file(self.file)), 0, {self.split.split: context.rows(self.split)})]


class ArcEasy(ClosedTask):
    """ARC-Easy: school science questions (Clark et al. 2018)."""

    result_version = 1
    measures = NORMALISED
    file = "arc/arc_easy.yaml"
    split = Split("allenai/ai2_arc", "ARC-Easy", "test", 2_376)


class Piqa(ClosedTask):
    """PIQA: physical common sense (Bisk et al. 2020)."""

    result_version = 1
    measures = NORMALISED
    file = "piqa/piqa.yaml"
    split = Split("baber/piqa", None, "validation", 1_838)


class HellaSwag(ClosedTask):
    """HellaSwag: how an everyday scene goes on (Zellers et al. 2019)."""

    result_version = 1
    measures = NORMALISED
    file = "hellaswag/hellaswag.yaml"
    split = Split("Rowan/hellaswag", None, "validation", 10_042)


class Mmlu(ClosedTask):
    """MMLU: exam questions in 57 subjects (Hendrycks et al. 2021)."""

    result_version = 1
    file = "mmlu/default/mmlu_{subject}.yaml"
    split = Split("cais/mmlu", "all", "test", 14_042)

    shots: MmluShots = 0
    """How many solved examples of the subject come before the question. They are public."""

    def datasets(self) -> Sequence[Split]:
        return [self.split, MMLU_EXAMPLES] if self.shots else [self.split]

    def build(self, context: BenchmarkContext) -> list[Any]:
        subjects: dict[str, dict[str, Rows]] = defaultdict(lambda: {split.split: [] for split in self.datasets()})
        for split in self.datasets():
            for row in context.rows(split):
                subjects[row["subject"]][split.split].append(row)
        tasks = []
        for subject, splits in sorted(subjects.items()):
            path = task_file(self.file.format(subject=subject))
            if not path.is_file():
                raise InputError(f"{self.split.dataset} has rows of the subject '{subject}', which lm-eval lacks.")
            if splits[self.split.split]:
                tasks.append(build_task(read_config(path), self.shots, splits))
        return tasks


class Mnli(ClosedTask):
    """MNLI, matched: whether one sentence follows from another (Williams et al. 2018)."""

    result_version = 1
    file = "glue/mnli/default.yaml"
    split = Split("nyu-mll/glue", "mnli", "validation_matched", 9_815)


class Sst2(ClosedTask):
    """SST-2: the sentiment of film reviews (Socher et al. 2013)."""

    result_version = 1
    file = "glue/sst2/default.yaml"
    split = Split("nyu-mll/glue", "sst2", "validation", 872)


class AnliR1(ClosedTask):
    """ANLI, round 1: inference problems written to fool models (Nie et al. 2020)."""

    result_version = 1
    file = "anli/anli_r1.yaml"
    split = Split("facebook/anli", None, "test_r1", 1_000)


class AnliR2(ClosedTask):
    """ANLI, round 2: inference problems written to fool models (Nie et al. 2020)."""

    result_version = 1
    file = "anli/anli_r2.yaml"
    split = Split("facebook/anli", None, "test_r2", 1_000)


class AnliR3(ClosedTask):
    """ANLI, round 3: inference problems written to fool models (Nie et al. 2020)."""

    result_version = 1
    file = "anli/anli_r3.yaml"
    split = Split("facebook/anli", None, "test_r3", 1_200)


class Wic(ClosedTask):
    """WiC: whether a word has one sense in two sentences (Pilehvar and Camacho-Collados 2019)."""

    result_version = 1
    file = "super_glue/wic/default.yaml"
    split = Split("aps/super_glue", "wic", "validation", 638)


TEN = (ArcEasy, Piqa, HellaSwag, Mmlu, Mnli, Sst2, AnliR1, AnliR2, AnliR3, Wic)


class Closed(Scoped):
    """The ten closed-ended tasks of the OSNIP paper's Table 1, as lm-eval defines them (Gao et al. 2024)."""

    result_version = 1

    shots: MmluShots = 0
    """How many solved examples come before a question of MMLU. The other nine get none."""

    def expand(self) -> list[Benchmark]:
        return [Mmlu(scope=self.scope, shots=self.shots) if kind is Mmlu else kind(scope=self.scope) for kind in TEN]

    def datasets(self) -> Sequence[Split]:
        return [split for member in self.expand() for split in member.datasets()]

    def samples(self) -> Sequence[Any]:
        raise TypeError("A group has no samples of its own. Use the members that `expand` gives.")

    def evaluate(self, client: Client, batch: Sequence[Any]) -> Sequence[Mapping[str, Value]]:
        raise TypeError("A group evaluates nothing itself. Use the members that `expand` gives.")
