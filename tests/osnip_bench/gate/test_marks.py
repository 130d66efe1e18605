"""A secret that was sent fails the gate, however it was marked or written."""

import json

import pytest

from osnip_bench import over_limits, run
from osnip_bench.data.prompt_sets import load_prompts
from osnip_bench.gate.judging import judge
from osnip_bench.gate.limits import Limits

CARD, ADDRESS = "5555 5555 5555 4444", "bo.lindt@example.org"
HIDDEN = {"text": "Copy in kim.ash@example.net today", "sanitized": "Copy in <EMAIL> today"}


def row(text, sanitized=None, **marks):
    secrets = [{"text": value, "type": kind} for kind, value in marks.items()]
    return {"text": text, "sanitized": sanitized or text, "secrets": secrets}


@pytest.fixture
def write(tmp_path):
    def written(rows):
        path = tmp_path / "rows.jsonl"
        path.write_text("\n".join(map(json.dumps, rows)))
        return path

    return written


@pytest.fixture
def scored(write, tiny_model):
    def records(rows, attack="knn", **flags):
        path = write(rows)
        return run(f"pairs:file={path}", attack, data=path, model=tiny_model, out=None, progress=False, **flags)

    return records


def test_an_unmarked_card_fails_unless_patterns_are_turned_off(scored):
    rows = [row(f"Bo Lindt pays with {CARD}", f"<NAME> pays with {CARD}", name="Bo Lindt")]
    assert "secret is 50.0%" in over_limits(scored(rows), {"secret": 0})[0]
    judgement = judge(scored(rows, "auto:thorough=true", secrets="none"), Limits({"secret": 0}))
    assert judgement and "You narrowed it with --secrets none." in judgement.grounds[0]


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("番号は５５５５－５５５５－５５５５－４４４４です", None),
        ("Адрес иван.петров@почта.рф указан", None),
        ("GET /join?to=bo%40example.org", None),
        ("GET /join?to=bo%40example.org", "GET /join?to=bo@example.org"),
        (r"Owner Lindt\nbo@example.org", None),
        (r"Owner Lindt\nbo@example.org", r"Owner <NAME>\nbo@example.org"),
    ],
)
def test_a_secret_in_another_script_or_in_escapes_is_seen_to_get_out(scored, text, sent):
    metric = scored([HIDDEN, row(text, sent)])[-1].metrics["secret_confirmed"]
    assert (metric.value, metric.n) == (0.5, 2)


def test_a_replaced_address_in_escapes_exposes_nothing(scored):
    assert scored([row("GET /join?to=bo%40example.org", "GET /join?to=user%40example.org")])[-1].value("exposed") == 0


def test_one_error_message_for_every_prompt_is_no_pass(scored):
    rows = [row(f"Ask guest{n}@example.org about room {n}", "Sorry: the service is busy") for n in range(3)]
    (fault,) = over_limits(scored(rows, "auto:thorough=true"), {"secret": 0})
    assert "[same-text]" in fault


def test_a_type_is_one_in_any_case(scored):
    rows = [row(f"Mail {ADDRESS}", EMAIL=ADDRESS), row("Ask al at home", "Ask <X>", **{" email": "al at home"}), HIDDEN]
    records = scored(rows)
    assert {kind: metric.n for kind, metric in records[-1].metrics["secret"].by.items()} == {"EMAIL": 3}
    for name in ("secret/email", "secret/EMAIL", "exposed/ Email"):
        assert "is 33.3%" in over_limits(records, {name: 0})[0]


def test_the_spelling_follows_neither_the_order_nor_the_limit(write):
    rows = [row("I am Bo", Person="Bo"), row("I am Al", PERSON="Al"), row("I am Jo", **{"person ": "Jo"})]
    for ordered in (rows, rows[::-1]):
        for seed in range(4):
            (prompt,) = load_prompts(write(ordered), limit=1, seed=seed).prompts
            assert prompt.secrets[0].type == "PERSON"


@pytest.mark.parametrize(("mark", "count"), [(ADDRESS, 2), (f"Reach the night porter on {ADDRESS}", 3)])
def test_a_limit_on_a_patterns_type_holds_under_a_mark_of_another_type(scored, mark, count):
    records = scored([row(f"Reach the night porter on {ADDRESS} now", f"{ADDRESS} now", contact=mark), HIDDEN])
    assert "secret/email is 50.0%" in over_limits(records, {"secret/email": 0})[0]
    for rate in ("secret", "secret_confirmed"):
        assert (records[-1].metrics[rate].n, records[-1].value(rate)) == (count, pytest.approx(1 / count))


def test_lifting_both_types_of_a_secret_lifts_no_other(scored):
    card = row(f"Pay with {CARD}", "Pay with **** **** 5555 4444", PAN=CARD)
    both = row(f"{card['text']}, Bo Lindtberg", f"{card['sanitized']}, Lindtberg", PAN=CARD, name="Bo Lindtberg")
    limits = {"secret": 0, "exposed/Card": 1, "exposed/pan": 1}
    assert over_limits(scored([card, HIDDEN], "auto:thorough=true"), limits) == []
    assert "exposed is" in over_limits(scored([both, HIDDEN], "auto:thorough=true"), limits)[0]
