"""Records that are built by hand, for tests of what is concluded from them."""

from osnip_bench import assess
from osnip_bench.plugins.benchmark import Measure
from osnip_bench.records.schema import Estimate, Labels, Metric, PluginSpec, Record, Sample, Spec
from osnip_bench.scoring.intervals import summarize
from osnip_bench.scoring.recovery import VERSION

PROMPTS, TRIAL = 40, 8
SECRET_RATES = ("secret", "exposed", "secret_confirmed", "exposed_confirmed", "exposed_maskable")


def cell(defense, task, role, metrics, count=PROMPTS, seed=42, samples=(), contents=None, **labels):
    name, _, options = defense.partition(":")
    options = dict(option.split("=") for option in options.split(",") if option)
    spec = Spec(
        model={"name": "org/model", "dtype": "float32", "wire_dtype": "float32"},
        defense=PluginSpec(name=name, options={k: v if v.isalpha() else float(v) for k, v in options.items()}),
        data={"name": "p.csv", "count": count, "content": str(count)},
        seed=seed,
        **{role: PluginSpec(name=task)},
    )
    return Record(
        id=f"{defense}-{task}-{count}-{seed}",
        status="ok",
        spec=spec,
        labels=Labels(defense=defense, task=task, kind="text", **labels),
        metrics=metrics,
        samples=list(samples),
        contents={"scoring": VERSION} | (contents or {}),
    )


def attack(defense, task, words, secrets, count=PROMPTS, contest=None, **more):
    """Each prompt has one word and one secret, and the first `words` and `secrets` of them leak."""
    samples = [
        Sample(
            index=row,
            group=row,
            values={"leaked": (row < words, 1)}
            | {rate + kind: (row < secrets, 1) for rate in SECRET_RATES for kind in ("", "/card")},
        )
        for row in range(count)
    ]
    metrics = summarize(samples, dict.fromkeys(("leaked", *SECRET_RATES), Measure()))
    contents = contest and {
        "auto": {"options": {}, "limit": None, "prompts": TRIAL, "of": PROMPTS, "swaps": False, "attacks": contest}
    }
    return cell(defense, task, "attack", metrics, count, samples=samples, contents=contents, access="table", **more)


def utility(defense, task, value, baseline=1.0, **more):
    change = value - baseline
    difference = Estimate(value=change, low=change - 0.02, high=change + 0.02)
    metric = Metric(value=value, low=value - 0.02, high=value + 0.02, n=40, baseline=baseline, difference=difference)
    return cell(defense, task, "benchmark", {task: metric}, **more)


def audited(defense, words, secrets, kept, **more):
    return [attack(defense, "knn", words, secrets, contest={"knn": 1}, **more), utility(defense, "kept", kept, **more)]


CONTROL = [attack("none", "knn", PROMPTS, PROMPTS)]
DELETING = [attack("drop:share=0.5", "knn", 20, 20), utility("drop:share=0.5", "kept", 0.5)]


def of(records, defense="a"):
    (found,) = [assessment for assessment in assess(records) if assessment.defense == defense]
    return found
