"""The claims that records can test. The paper's figures come from osnip_bench/paper/reported.yaml."""

from collections.abc import Iterator, Sequence

from found import Found, change, percent, sample, shown
from verdicts import FAILED, HELD, UNTESTED, Claim, all_of, within

from osnip_bench._internal.settings import DEFAULT_MODEL
from osnip_bench.assessment.selection import CLOSED_TASKS
from osnip_bench.paper.protocol import ABLATIONS, BASELINES, ENCRYPTORS
from osnip_bench.paper.reported import reported
from osnip_bench.records.schema import CONTROL, FLOOR, Metric
from osnip_bench.report.tables.table import figure, share
from osnip_bench.scoring.retention import retention

OSNIP = ENCRYPTORS[0]
PAPER = reported().tables
LAYERS = PAPER["6"].columns
STATES_RETURN = (
    "In part: one block brings our encryptors' states back near the clean ones ([the figure of states]"
    "(#the-papers-figures), on 135M), and this attack compares states. Why it fails in the paper is not known."
)
WRONG_KEY = PAPER["7"].cause("OSNIP", "Adaptive Rand", "higher", DEFAULT_MODEL)


def span(table: str, method: str, *columns: str) -> tuple[float, float]:
    """The least and the greatest that the paper reports there, as shares of 1."""
    low, high = PAPER[table].span(method, *columns)
    return low / 100, high / 100


def worded(bounds: tuple[float, float], sign: str = "") -> str:
    return " to ".join(dict.fromkeys(f"{100 * bound:{sign},.6g}" for bound in bounds)) + "%"


def record_claims(found: Found) -> list[Claim]:
    return [claim for group in (_privacy, _keys, _utility, _latency) for claim in group(found)]


def knn_claim(found: Found, defense: str) -> Claim:
    knn = found.one(defense, "knn", "alpaca")
    top10 = knn.metrics["top10"]
    text = "OSNIP brings KNN's top-10 near zero"
    bounds = span("5", "OSNIP", "Top-10")
    return Claim(
        text, "Tables 1, 5", worded(bounds), percent(figure(top10)), sample(knn), within(top10, high=bounds[1])
    )


def perplexity_claim(found: Found, defense: str) -> Claim:
    record = found.one(defense, "wikitext")
    rise, size = change(record.metrics["ppl"]), sample(record, "windows")
    text = "OSNIP raises perplexity little"
    bounds, measured = span("2", "OSNIP", "Δ (%)"), percent(share(rise, signed=True))
    return Claim(text, "Table 2", worded(bounds, "+"), measured, size, within(rise, high=bounds[1]))


def accuracy_claim(found: Found, defense: str, tasks: Sequence[str]) -> Claim:
    defended, control, floor = ([found.one(name, task) for task in tasks] for name in (defense, CONTROL, FLOOR))
    kept, chance = retention(defended, control, floor), retention(floor, control, None)
    blind = f"{UNTESTED}: the non-private interval includes the floor"
    bounds = span("1", "OSNIP", "RP")
    return Claim(
        "OSNIP retains nearly all accuracy on ten tasks (RP)",
        "Table 1",
        worded(bounds),
        f"{percent(share(kept.retained))}. Random tokens retain {percent(share(chance.retained))}",
        f"{sample(defended[0], 'questions')} a task",
        blind if kept.above_floor.value is None else within(kept.retained, low=bounds[0]),
    )


def _privacy(found: Found) -> Iterator[Claim]:
    yield knn_claim(found, OSNIP)
    for name, defense in BASELINES.items():
        record = found.one(defense, "knn", "alpaca")
        low, *_, high = sorted([*span("1", name, "ASR"), *span("5", name, "Top-10")])
        text = worded((low, high))
        for model, first in PAPER["1"].values(name, "ASR").items():
            if abs(first - (fifth := PAPER["5"].values(name, "Top-10")[model])) > 1:
                text += f". For {model}, Table 1 has {first}% and Table 5 has {fifth}%"
        top10 = record.metrics["top10"]
        verdict = within(top10, low, high)
        cause = PAPER["5"].cause(name, "Top-10", "higher" if top10.value > high else "lower", DEFAULT_MODEL)
        yield Claim(f"{name}'s KNN top-10", "Tables 1, 5", text, percent(figure(top10)), sample(record), verdict, cause)

    layers = sorted(found.all(OSNIP, "vocab-match", "composite"), key=lambda record: record.value("content") or 0)
    ends = [f"{percent(figure(r.metrics['content']))} at layer {r.spec.attack.options['layer']}" for r in layers]
    clean = span("6", "OSNIP Clean", *LAYERS)
    yield Claim(
        "Vocabulary matching recovers few content tokens (Clean) at any layer",
        "Table 6",
        worded(clean),
        f"From {ends[0]} to {ends[-1]}",
        sample(layers[0]),
        all_of([within(record.metrics["content"], high=clean[1]) for record in layers]),
        STATES_RETURN,
    )
    first = found.one(OSNIP, "vocab-match:layer=1", "composite")
    yield Claim(
        "Below a cosine of 0.3, any attack falls to guessing, whatever its metric",
        "Figure 6, appendix D.2",
        f"Near zero. Table 6 has {worded(span('6', 'OSNIP Total', 'L1'))} for OSNIP at layer 1",
        f"At cosine {first.value('cosine'):.2f}, vocab-match has a top-1 of {percent(figure(first.metrics['top1']))}",
        sample(first),
        within(first.metrics["top1"], high=0.05)
        if first.value("cosine") < 0.3
        else f"{UNTESTED}: the cosine is higher",
        "The cosine is that of the vectors which are sent, and this attack compares the model's states.",
    )


def _keys(found: Found) -> Iterator[Claim]:
    def top1(defense: str, task: str) -> Metric:
        return found.one(defense, task, "alpaca", "user").metrics["top1"]

    size = sample(found.one(OSNIP, "knn", "alpaca", "user"))
    wrong, wide = (top1(name, "codebook:key=wrong") for name in (OSNIP, "osnip:checkpoint=wide-key"))
    measured = f"{percent(figure(wrong))}; with a wide key margin, {percent(figure(wide))}"
    verdict = within(min(wrong, wide, key=lambda metric: metric.value), high=0.05)
    text = "With the encryptor and a wrong key, an attacker gets nothing"
    yield Claim(text, "Table 7", worded(span("7", "OSNIP", "Adaptive Rand")), measured, size, verdict, WRONG_KEY)
    oracle = top1(OSNIP, "codebook:key=oracle")
    text = "With the true key, an attacker gets everything"
    everything = worded(span("7", "OSNIP", "Adaptive Oracle"))
    yield Claim(text, "Table 7", everything, percent(figure(oracle)), size, within(oracle, low=0.95))
    bare = [top1(defense, "codebook:key=wrong") for defense in ABLATIONS.values()]
    yield Claim(
        "With no key, or no diversity loss, the encryptor is inverted",
        "Table 7",
        " and ".join(worded(span("7", name, "Adaptive Rand")) for name in ABLATIONS),
        " and ".join(percent(figure(metric)) for metric in bare) + ", on the fast recipe",
        size,
        all_of([within(metric, low=0.95) for metric in bare]),
    )


def _utility(found: Found) -> Iterator[Claim]:
    yield accuracy_claim(found, OSNIP, list(CLOSED_TASKS))
    yield perplexity_claim(found, OSNIP)
    size = sample(found.one(OSNIP, "wikitext"), "windows")
    for name, defense in BASELINES.items():
        rise, bounds = change(found.one(defense, "wikitext").metrics["ppl"]), span("2", name, "Δ (%)")
        measured, verdict = percent(share(rise, signed=True)), within(rise, *bounds)
        yield Claim(f"{name}'s rise in perplexity", "Table 2", worded(bounds, "+"), measured, size, verdict)
    bounds, least = span("3", "OSNIP", "RP (%)"), min(span("3", name, "RP (%)")[0] for name in BASELINES)
    record = found.one(OSNIP, "cnn_dailymail")
    kept_score = change(record.metrics["bertscore"], start=1)
    yield Claim(
        "OSNIP's summaries retain their BERTScore",
        "Table 3",
        f"{worded(bounds)}. Every baseline there retains at least {least:.1%}",
        f"{kept_score.value:.1%} ({kept_score.low:.1%} to {kept_score.high:.1%})",
        sample(record, "articles"),
        within(kept_score, low=bounds[0]),
    )


def _latency(found: Found) -> Iterator[Claim]:
    record = found.one(OSNIP, "latency")
    time, size = record.metrics["perturb_ms"], sample(record)
    measured = f"{shown(figure(time, 'number'), ' ms')} on a CPU"
    times = {name: PAPER["4"].span(name, "Overhead (ms/prompt)")[0] for name in PAPER["4"].rows}
    verdict = f"{UNTESTED}: it takes that GPU"
    yield Claim("OSNIP's overhead", "Table 4", f"{times['OSNIP']} ms on an A100", measured, size, verdict)
    others = {name: found.one(label, "latency") for name, label in BASELINES.items()}
    yield Claim(
        "OSNIP's overhead is below every baseline's",
        "Table 4",
        ", ".join(f"{name} {times[name]}" for name in BASELINES) + " ms",
        ", ".join(f"{name} {other.value('perturb_ms'):.3g}" for name, other in others.items())
        + " ms. Our baselines are vectorised",
        size,
        all_of([within(other.metrics["perturb_ms"], low=time.high) for other in others.values()]),
        PAPER["4"].cause("OSNIP", "Overhead (ms/prompt)", "higher", DEFAULT_MODEL),
    )
    after = [run.value("postprocess_ms") for run in (record, others["InferDPT"])]
    yield Claim(
        "OSNIP needs no post-processing, and InferDPT does (test: over 1 ms)",
        "Table 4",
        " and ".join(
            mark for name in ("OSNIP", "InferDPT") for mark in PAPER["4"].values(name, "No Post-Proc.").values()
        ),
        f"{after[0]:.2f} ms and {after[1]:,.0f} ms",
        size,
        HELD if after[0] < 1 < after[1] else FAILED,
    )
