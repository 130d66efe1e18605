"""OSNIP on three sizes of model: the table, and the claims that take a larger model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from found import Found, change, grid, percent, sample
from record_claims import (
    LAYERS,
    PAPER,
    STATES_RETURN,
    WRONG_KEY,
    accuracy_claim,
    knn_claim,
    perplexity_claim,
    span,
    worded,
)
from verdicts import FAILED, HELD, UNTESTED, Claim, within

from osnip_bench import Record, assess, file_digest
from osnip_bench.assessment.selection import CLOSED_TASKS, task_name
from osnip_bench.defenses.osnip.defense import SHIPPED
from osnip_bench.records.schema import Estimate
from osnip_bench.report.tables.table import figure, share

OSNIP, LARGEST = "osnip", "osnip:checkpoint=chat-1.7b"


def sizes_table(models: Sequence[Found]) -> str:
    columns = [_column(found) for found in models]
    headings = ["`osnip`", *(found.model for found in models)]
    return grid([headings, *([name, *(column[name] for column in columns)] for name in columns[0])])


def _column(found: Found) -> dict[str, str]:
    knn, kept, lookup, text = _knn(found), *(found.one(OSNIP, task) for task in ("kept", "lookup", "wikitext"))
    subjects = assess([record for record in found.records if record.labels.defense == OSNIP])
    winner = next((subject.rates["leaked"].record for subject in subjects if subject.finalists), None)
    if winner is None:
        raise LookupError(f"There is no record of auto on {OSNIP} for {found.model}. Run `make reference`.")
    ppl, answers = text.metrics["ppl"], lookup.metrics["lookup"]
    rise = percent(share(change(ppl), signed=True))
    encryptors = {file_digest(path): path.stem for path in SHIPPED.glob("*.safetensors")}
    return {
        "Encryptor": f"`{encryptors[text.contents['defense']['checkpoint']]}`",
        f"KNN top-10, {sample(knn, 'Alpaca prompts')}": percent(figure(knn.metrics["top10"])),
        "Strongest attack": f"`{winner.labels.task}`",
        f"Leaked, {sample(winner)}": percent(figure(winner.metrics["leaked"])),
        "Secret": percent(figure(winner.metrics["secret"])),
        f"Kept, {sample(kept)}": percent(figure(kept.metrics["kept"])),
        f"Lookup, {answers.n} questions": f"{percent(figure(answers))}; {answers.baseline:.1%} with no defense",
        f"Perplexity, {sample(text, 'WikiText windows')}": f"{rise}, from {ppl.baseline:.1f}",
    }


def size_claims(models: Sequence[Found]) -> Iterator[Claim]:
    yield _trade(*models)
    found = models[-1]
    yield from (replace(claim, text=f"On {found.model}: {claim.text}") for claim in _on_the_largest(found))


def _on_the_largest(found: Found) -> Iterator[Claim]:
    yield knn_claim(found, LARGEST)
    wrong = found.one(LARGEST, "codebook:key=wrong", "alpaca", "user")
    top1, text = wrong.metrics["top1"], "with the encryptor and a wrong key, an attacker gets nothing"
    nothing = worded(span("7", "OSNIP", "Adaptive Rand"))
    yield Claim(text, "Table 7", nothing, percent(figure(top1)), sample(wrong), within(top1, high=0.05), WRONG_KEY)
    first = found.one(LARGEST, "vocab-match:layer=1", "composite")
    content, text = first.metrics["content"], "vocabulary matching recovers few content tokens (Clean) at layer 1"
    clean = span("6", "OSNIP Clean", *LAYERS)
    verdict = within(content, high=clean[1])
    reported = f"{worded(clean)}, over all layers"
    yield Claim(text, "Table 6", reported, percent(figure(content)), sample(first), verdict, STATES_RETURN)
    cause = "In part, words that were [rare in our training text](../defenses/osnip/checkpoints/README.md#prose-17b)."
    yield replace(perplexity_claim(found, LARGEST), cause=cause)
    tasks = [task for task in CLOSED_TASKS if any(task_name(record) == task for record in found.records)]
    claim = accuracy_claim(found, LARGEST, tasks)
    text = f"OSNIP retains nearly all accuracy (RP), on {' and '.join(CLOSED_TASKS[task] for task in tasks)}"
    yield replace(claim, text=text, reported=f"{claim.reported}, on ten tasks")


def _trade(small: Found, *larger: Found) -> Claim:
    sides = {found.model: _sides(small, found) for found in larger}
    words = {1: "better", 0: "not clearly different", -1: "worse"}
    seen = {side for measures in sides.values() for side in measures.values()} - {0}
    unclear = f"{UNTESTED}: {'the results point both ways' if seen else 'no model is clearly ahead'}"
    measured = (
        f"On {model}, " + ", ".join(f"{name} is {words[side]}" for name, side in measures.items())
        for model, measures in sides.items()
    )
    largest, *_, smallest = PAPER["1"].values("OSNIP", "ASR").values()
    return Claim(
        "Larger models trade privacy for utility better (test: against the smallest, better somewhere and never worse)",
        "Figure 4, Table 1",
        f"Top-10 falls from {smallest:g}% at 1B to {largest:g}% at 32B, while RP is highest at 1B",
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


def _knn(found: Found) -> Record:
    return found.one(OSNIP, "knn", "alpaca")


def _rise(found: Found) -> Estimate:
    return change(found.one(OSNIP, "wikitext").metrics["ppl"])
