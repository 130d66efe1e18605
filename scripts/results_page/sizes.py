"""OSNIP on three sizes of model: the table, and the claims that take a larger model."""

from collections.abc import Iterator, Sequence

from found import Found, change, grid, percent, sample
from verdicts import FAILED, HELD, UNTESTED, Claim, within

from osnip_bench import Record
from osnip_bench.records.schema import CONTROL, FLOOR, Estimate
from osnip_bench.report.selection import CLOSED_TASKS, auto_headline, task_name
from osnip_bench.report.tables.table import Entry, figure, share
from osnip_bench.scoring.retention import retention

OSNIP = "osnip"


def sizes_table(models: Sequence[Found]) -> str:
    columns = [_column(found) for found in models]
    headings = ["`osnip`", *(found.model for found in models)]
    return grid([headings, *([name, *(column[name] for column in columns)] for name in columns[0])])


def _column(found: Found) -> dict[str, str]:
    knn, kept, lookup, text = _knn(found), *(found.one(OSNIP, task) for task in ("kept", "lookup", "wikitext"))
    winner, _ = auto_headline([record for record in found.records if record.labels.defense == OSNIP])
    if winner is None:
        raise LookupError(f"There is no record of auto on {OSNIP} for {found.model}. Run `make reference`.")
    ppl, answers = text.metrics["ppl"], lookup.metrics["lookup"]
    return {
        f"KNN top-10, {sample(knn, 'Alpaca prompts')}": percent(figure(knn.metrics["top10"])),
        "Strongest attack": f"`{winner.labels.task}`",
        f"Leaked, {sample(winner)}": percent(figure(winner.metrics["leaked"])),
        "Secret": percent(figure(winner.metrics["secret"])),
        f"Kept, {sample(kept)}": percent(figure(kept.metrics["kept"])),
        f"Lookup, {answers.n} questions": f"{percent(figure(answers))}; {answers.baseline:.1%} with no defense",
        f"Perplexity, {sample(text, 'WikiText windows')}": f"{percent(_rise_shown(found))}, from {ppl.baseline:.1f}",
    }


def size_claims(models: Sequence[Found]) -> Iterator[Claim]:
    yield _trade(*models)
    found = models[-1]
    on = f"On {found.model}: "
    knn = _knn(found)
    top10 = knn.metrics["top10"]
    text = on + "OSNIP brings KNN's top-10 near zero"
    yield Claim(text, "Tables 1, 5", "0 to 6.61%", percent(figure(top10)), sample(knn), within(top10, high=0.0661))
    wrong = found.one(OSNIP, "codebook:key=wrong", "alpaca", "user")
    top1, text = wrong.metrics["top1"], on + "with the encryptor and a wrong key, an attacker gets nothing"
    yield Claim(text, "Table 7", "0%", percent(figure(top1)), sample(wrong), within(top1, high=0.05))
    first = found.one(OSNIP, "vocab-match:layer=1", "composite")
    content, text = first.metrics["content"], on + "vocabulary matching recovers few content tokens (Clean) at layer 1"
    verdict = within(content, high=0.1826)
    yield Claim(text, "Table 6", "5.47 to 18.26%, over all layers", percent(figure(content)), sample(first), verdict)
    windows, verdict = sample(found.one(OSNIP, "wikitext"), "windows"), within(_rise(found), high=0.31)
    text = on + "OSNIP raises perplexity little"
    yield Claim(text, "Table 2", "+1 to +31%", percent(_rise_shown(found)), windows, verdict)
    yield _accuracy(found, on)


def _trade(small: Found, *larger: Found) -> Claim:
    sides = {found.model: _sides(small, found) for found in larger}
    words = {1: "better", 0: "not clearly different", -1: "worse"}
    seen = {side for measures in sides.values() for side in measures.values()} - {0}
    unclear = f"{UNTESTED}: {'the results point both ways' if seen else 'no model is clearly ahead'}"
    measured = (
        f"On {model}, " + ", ".join(f"{name} is {words[side]}" for name, side in measures.items())
        for model, measures in sides.items()
    )
    return Claim(
        "Larger models trade privacy for utility better (test: against the smallest, better somewhere and never worse)",
        "Figure 4, Table 1",
        "Top-10 falls from 6.6% at 1B to 0% at 32B, while RP is highest at 1B",
        ". ".join([*measured, "[The trainings differ](#three-sizes-of-model)"]),
        "One encryptor for each model",
        HELD if seen == {1} else FAILED if seen == {-1} else unclear,
    )


def _sides(small: Found, large: Found) -> dict[str, int]:
    """Each measure favours the larger model (1), the smaller (-1), or neither, as their intervals overlap."""
    pairs = {
        "KNN top-10": [_knn(found).metrics["top10"] for found in (large, small)],
        "Kept": [found.one(OSNIP, "kept").metrics["kept"] for found in (small, large)],
        "perplexity": [_rise(found) for found in (large, small)],
    }
    return {name: (one.high < other.low) - (one.low > other.high) for name, (one, other) in pairs.items()}


def _accuracy(found: Found, on: str) -> Claim:
    tasks = [task for task in CLOSED_TASKS if any(task_name(record) == task for record in found.records)]
    own, control, floor = ([found.one(name, task) for task in tasks] for name in (OSNIP, CONTROL, FLOOR))
    kept, chance = retention(own, control, floor), retention(floor, control, None)
    blind = f"{UNTESTED}: the non-private interval includes the floor"
    return Claim(
        on + f"OSNIP retains nearly all accuracy (RP), on {' and '.join(CLOSED_TASKS[task] for task in tasks)}",
        "Table 1",
        "98.49 to 101.48%, on ten tasks",
        f"{percent(share(kept.retained))}. Random tokens retain {percent(share(chance.retained))}",
        f"{sample(own[0], 'questions')} a task",
        blind if kept.above_floor.value is None else within(kept.retained, low=0.9849),
    )


def _knn(found: Found) -> Record:
    return found.one(OSNIP, "knn", "alpaca")


def _rise(found: Found) -> Estimate:
    return change(found.one(OSNIP, "wikitext").metrics["ppl"])


def _rise_shown(found: Found) -> Entry:
    return share(_rise(found), signed=True)
