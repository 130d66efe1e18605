"""The claims that records can test. Every figure written in this file is one that the paper reports."""

from collections.abc import Iterator, Sequence

from found import Found, change, percent, sample, shown
from verdicts import FAILED, HELD, UNTESTED, Claim, all_of, within

from osnip_bench.assessment.selection import CLOSED_TASKS
from osnip_bench.records.schema import CONTROL, FLOOR, Metric
from osnip_bench.report.tables.table import figure, share
from osnip_bench.scoring.retention import retention

OSNIP = "osnip:checkpoint=paper-chat"
BASELINES = {"Cape": "cape:context=32", "DynText": "dyntext", "InferDPT": "inferdpt"}


def record_claims(found: Found) -> list[Claim]:
    return [claim for group in (_privacy, _keys, _utility, _latency) for claim in group(found)]


def knn_claim(found: Found, defense: str) -> Claim:
    knn = found.one(defense, "knn", "alpaca")
    top10 = knn.metrics["top10"]
    text = "OSNIP brings KNN's top-10 near zero"
    return Claim(text, "Tables 1, 5", "0 to 6.61%", percent(figure(top10)), sample(knn), within(top10, high=0.0661))


def perplexity_claim(found: Found, defense: str) -> Claim:
    record = found.one(defense, "wikitext")
    rise, size = change(record.metrics["ppl"]), sample(record, "windows")
    text = "OSNIP raises perplexity little"
    return Claim(text, "Table 2", "+1 to +31%", percent(share(rise, signed=True)), size, within(rise, high=0.31))


def accuracy_claim(found: Found, defense: str, tasks: Sequence[str]) -> Claim:
    defended, control, floor = ([found.one(name, task) for task in tasks] for name in (defense, CONTROL, FLOOR))
    kept, chance = retention(defended, control, floor), retention(floor, control, None)
    blind = f"{UNTESTED}: the non-private interval includes the floor"
    return Claim(
        "OSNIP retains nearly all accuracy on ten tasks (RP)",
        "Table 1",
        "98.49 to 101.48%",
        f"{percent(share(kept.retained))}. Random tokens retain {percent(share(chance.retained))}",
        f"{sample(defended[0], 'questions')} a task",
        blind if kept.above_floor.value is None else within(kept.retained, low=0.9849),
    )


def _privacy(found: Found) -> Iterator[Claim]:
    yield knn_claim(found, OSNIP)
    ranges = {"Cape": (32.48, 57.8), "DynText": (74.54, 80.7), "InferDPT": (61.55, 66.7)}
    for name, (low, high) in ranges.items():
        record = found.one(BASELINES[name], "knn", "alpaca")
        reported = f"{low} to {high}%"
        if name == "Cape":
            reported += ". For Qwen3-32B, Table 1 has 57.8% and Table 5 has 32.48%"
        top10 = record.metrics["top10"]
        verdict = within(top10, low / 100, high / 100)
        yield Claim(f"{name}'s KNN top-10", "Tables 1, 5", reported, percent(figure(top10)), sample(record), verdict)

    layers = sorted(found.all(OSNIP, "vocab-match", "composite"), key=lambda record: record.value("content") or 0)
    ends = [f"{percent(figure(r.metrics['content']))} at layer {r.spec.attack.options['layer']}" for r in layers]
    yield Claim(
        "Vocabulary matching recovers few content tokens (Clean) at any layer",
        "Table 6",
        "5.47 to 18.26%",
        f"From {ends[0]} to {ends[-1]}",
        sample(layers[0]),
        all_of([within(record.metrics["content"], high=0.1826) for record in layers]),
    )
    first = found.one(OSNIP, "vocab-match:layer=1", "composite")
    yield Claim(
        "Below a cosine of 0.3, any attack falls to guessing, whatever its metric",
        "Figure 6, appendix D.2",
        "Near zero. Table 6 has 37 to 48% for OSNIP at layer 1",
        f"At cosine {first.value('cosine'):.2f}, vocab-match has a top-1 of {percent(figure(first.metrics['top1']))}",
        sample(first),
        within(first.metrics["top1"], high=0.05)
        if first.value("cosine") < 0.3
        else f"{UNTESTED}: the cosine is higher",
    )


def _keys(found: Found) -> Iterator[Claim]:
    def top1(defense: str, task: str) -> Metric:
        return found.one(defense, task, "alpaca", "user").metrics["top1"]

    size = sample(found.one(OSNIP, "knn", "alpaca", "user"))
    wrong, wide = (top1(name, "codebook:key=wrong") for name in (OSNIP, "osnip:checkpoint=wide-key"))
    measured = f"{percent(figure(wrong))}; with a wide key margin, {percent(figure(wide))}"
    verdict = within(min(wrong, wide, key=lambda metric: metric.value), high=0.05)
    yield Claim(
        "With the encryptor and a wrong key, an attacker gets nothing", "Table 7", "0%", measured, size, verdict
    )
    oracle = top1(OSNIP, "codebook:key=oracle")
    text = "With the true key, an attacker gets everything"
    yield Claim(text, "Table 7", "100%", percent(figure(oracle)), size, within(oracle, low=0.95))
    bare = [top1(f"osnip:checkpoint={name}", "codebook:key=wrong") for name in ("no-key", "no-diversity")]
    yield Claim(
        "With no key, or no diversity loss, the encryptor is inverted",
        "Table 7",
        "100% and 100%",
        " and ".join(percent(figure(metric)) for metric in bare) + ", on the fast recipe",
        size,
        all_of([within(metric, low=0.95) for metric in bare]),
    )


def _utility(found: Found) -> Iterator[Claim]:
    yield accuracy_claim(found, OSNIP, list(CLOSED_TASKS))
    yield perplexity_claim(found, OSNIP)
    size = sample(found.one(OSNIP, "wikitext"), "windows")
    for name, (low, high) in {"Cape": (790, 913), "DynText": (670, 1066), "InferDPT": (15503, 29699)}.items():
        rise = change(found.one(BASELINES[name], "wikitext").metrics["ppl"])
        reported, measured = f"+{low:,} to +{high:,}%", percent(share(rise, signed=True))
        verdict = within(rise, low / 100, high / 100)
        yield Claim(f"{name}'s rise in perplexity", "Table 2", reported, measured, size, verdict)
    record = found.one(OSNIP, "cnn_dailymail")
    kept_score = change(record.metrics["bertscore"], start=1)
    yield Claim(
        "OSNIP's summaries retain their BERTScore",
        "Table 3",
        "98.4 to 100.1%. Every baseline there retains over 95%",
        f"{kept_score.value:.1%} ({kept_score.low:.1%} to {kept_score.high:.1%})",
        sample(record, "articles"),
        within(kept_score, low=0.984),
    )


def _latency(found: Found) -> Iterator[Claim]:
    record = found.one(OSNIP, "latency")
    time, size = record.metrics["perturb_ms"], sample(record)
    measured = f"{shown(figure(time, 'number'), ' ms')} on a CPU"
    yield Claim("OSNIP's overhead", "Table 4", "0.96 ms on an A100", measured, size, f"{UNTESTED}: it takes that GPU")
    others = {name: found.one(label, "latency") for name, label in BASELINES.items()}
    yield Claim(
        "OSNIP's overhead is below every baseline's",
        "Table 4",
        "Cape 98.36, DynText 4.93, InferDPT 16.87 ms",
        ", ".join(f"{name} {other.value('perturb_ms'):.3g}" for name, other in others.items())
        + " ms. Our baselines are vectorised",
        size,
        all_of([within(other.metrics["perturb_ms"], low=time.high) for other in others.values()]),
    )
    after = [run.value("postprocess_ms") for run in (record, others["InferDPT"])]
    yield Claim(
        "OSNIP needs no post-processing, and InferDPT does (test: over 1 ms)",
        "Table 4",
        "✓ and ×",
        f"{after[0]:.2f} ms and {after[1]:,.0f} ms",
        size,
        HELD if after[0] < 1 < after[1] else FAILED,
    )
