from typing import ClassVar

import pytest

import osnip_bench
from osnip_bench import Benchmark, Measure, TextDefense
from osnip_bench.scoring.retention import retention


class Quiz(Benchmark):
    """Right if the text arrives whole, or if the question is one of the first `free`, which anyone gets."""

    measures: ClassVar = {"acc": Measure()}
    needs_floor = True
    free: int = 20
    solvable: int = 80

    def samples(self):
        return list(range(100))

    def evaluate(self, client, batch):
        texts = [f"{'odd' if number % 2 else 'even'} question {number}" for number in batch]
        whole = [m.embeddings.equal(client.model.embed(m.tokens.ids)) for m in client.send(texts)]
        return [{"acc": n < self.free or (ok and n < self.solvable)} for n, ok in zip(batch, whole, strict=True)]


class DropsOdd(TextDefense):
    def rewrite(self, text, key):
        return "" if "odd" in text else text


class Broken(Quiz):
    def evaluate(self, client, batch):
        return super().evaluate(client, batch) if client.kind == "embedding" else None


def by_defense(tiny_model, *benchmarks):
    records = osnip_bench.run(DropsOdd(), benchmark=benchmarks, model=tiny_model, out=None, wire_dtype="float32")
    names = ("DropsOdd", "none", "random-tokens")
    return records, [[record for record in records if record.labels.defense == name] for name in names]


def test_average_and_retention_have_their_worked_values(tiny_model):
    records, cells = by_defense(tiny_model, Quiz(), Quiz(free=40))
    result = retention(*cells)
    # The control scores 80% and 80%, the floor 20% and 40%, and the defense 50% and 60%.
    assert result.average.value == pytest.approx(0.55)
    assert result.difference.value == pytest.approx(-0.25) and result.difference.high < -0.15
    assert result.retained.value == pytest.approx(0.55 / 0.8)
    assert result.above_floor.value == pytest.approx(0.5) and 0.3 < result.above_floor.low < 0.5
    lines = {line.split()[0]: line.split()[1:] for line in str(records).splitlines() if line.strip()}
    assert lines["Task"] == ["none", "DropsOdd", "floor"]
    assert lines["Avg"] == ["80.0", "55.0", "30.0"] and lines["RP"] == ["–", "68.8", "37.5"]
    assert lines["Above"] == ["floor", "–", "50.0", "–"]


def test_retention_above_the_floor_is_undefined_when_the_model_is_at_the_floor(tiny_model):
    _, cells = by_defense(tiny_model, Quiz(free=50, solvable=52))
    assert retention(*cells).above_floor.value is None


def test_a_defense_with_a_failed_task_gets_no_average(tiny_model):
    records, _ = by_defense(tiny_model, Quiz(), Broken())
    average = next(line for line in str(records).splitlines() if line.startswith("Avg"))
    assert average.split() == ["Avg", "80.0", "–", "20.0"]


def test_a_perfect_average_still_has_an_interval(tiny_model):
    _, cells = by_defense(tiny_model, Quiz(free=100))
    average = retention(*cells).average
    assert (average.value, average.low, average.high) == pytest.approx((1, 0.965, 1), abs=1e-3)
