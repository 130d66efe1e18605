"""A secret that is newly out fails the check, whatever the rates say."""

import json
from pathlib import Path

import pytest

from osnip_bench import InputError, check, run, update_baseline

DEFENSE = """
import json, re
from pathlib import Path
from osnip_bench import EmbeddingDefense, TextDefense

def missed():
    return json.loads(Path("missed.json").read_text())

class Mask(TextDefense):
    def rewrite(self, text, key):
        return re.sub(r"\\d{8}", lambda found: found[0] if found[0] in missed() else self.stand_in(key), text)

    def stand_in(self, key):
        return "card"

class Random(Mask):
    def stand_in(self, key):
        return "".join(key.generator().choice(list("xyz"), 8))

class Vectors(EmbeddingDefense):
    def perturb(self, embeddings, key):
        from torch import cdist
        text = self.context.tokenizer.decode(cdist(embeddings, self.context.table).argmin(1).tolist())
        return embeddings if any(card in text for card in missed()) else self.context.table[-1].expand_as(embeddings)
"""
CARDS = [f"{(place + 1) * 73939133 % 89999999 + 10**7}" for place in range(41)]
BASELINE = Path("baseline.json")


@pytest.fixture
def settings(tmp_path, tiny_folder, monkeypatch):
    """Forty rows, each with a card, and a second card in the first."""
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(DEFENSE)
    rows = []
    for place, cards in enumerate([[CARDS[0], CARDS[40]], *([card] for card in CARDS[1:40])]):
        text = "Please pay with " + " or else with ".join(cards)
        marks = [{"start": text.index(card), "end": text.index(card) + 8, "type": "card"} for card in cards]
        rows.append(json.dumps({"text": text, "secrets": marks, "ticket": f"T-{place}"}))
    Path("rows.jsonl").write_text("\n".join(rows))
    return {"model": tiny_folder, "data": "rows.jsonl", "column": "text", "progress": False}


def miss(*places):
    Path("missed.json").write_text(json.dumps([CARDS[place] for place in places]))


def edit_baseline(change):
    fields = json.loads(BASELINE.read_text())
    change(fields)
    BASELINE.write_text(json.dumps(fields))


def defended(only_worse=False):
    return check(BASELINE, progress=False, only_worse=only_worse).cells[-1]


@pytest.mark.parametrize("defense", ["Mask", "Random"])
def test_a_card_that_is_newly_out_fails_with_its_type_and_id(settings, defense):
    miss(0)
    update_baseline(BASELINE, f"mine.py:{defense}", "knn", id_column="ticket", **settings)
    for now, row in (((0, 7), 7), ((7,), 7), ((40,), 0)):  # one more; in another's place; in the same prompt
        miss(*now)
        cell = defended(only_worse=True)
        assert next(reading for reading in cell.readings if reading.name == "secret").is_within
        assert (cell.result, cell.secrets) == ("worse", [f"Newly out: card (id T-{row})."]), now


def test_the_place_names_it_without_an_id_and_the_baseline_holds_positions_alone(settings):
    miss(3)
    update_baseline(BASELINE, "mine.py:Mask", "knn", **settings)
    assert CARDS[3] not in BASELINE.read_text() and "Please" not in BASELINE.read_text()
    (entry,) = json.loads(BASELINE.read_text())["records"][-1]["details"]["out"]["secret"]
    assert entry.endswith("/1/card") and int(entry.partition("/")[0]) < 40
    Path("rows.jsonl").write_text("\n" + Path("rows.jsonl").read_text())
    assert defended().passed
    miss(3, 7)
    verdict = check(BASELINE, junit="gate.xml", progress=False)
    assert all(
        "card (line 9)" in text and CARDS[7] not in text for text in (str(verdict), Path("gate.xml").read_text())
    )
    assert "Newly out: card (line 9)" in str(update_baseline(BASELINE, progress=False)) and defended().passed


def test_an_update_forgets_a_card_that_was_mended_and_a_damaged_list_is_bad_input(settings):
    miss(3)
    update_baseline(BASELINE, "mine.py:Mask", "knn", **settings)
    miss()
    assert defended(only_worse=True).passed and update_baseline(BASELINE, progress=False).changed
    miss(3)
    assert defended().result == "worse"
    edit_baseline(lambda fields: fields["records"][-1]["details"]["out"].update(secret=["card"]))
    with pytest.raises(InputError, match="list of the secrets"):
        check(BASELINE)


def test_stored_records_give_the_list_too(settings):
    miss(0)
    run("mine.py:Mask", "knn", out="runs", dtype="float32", **settings)
    update_baseline(BASELINE, records="runs")
    assert defended().passed
    miss(5)
    assert defended().secrets == ["Newly out: card (line 6)."]


def test_a_search_lists_them_among_all_the_prompts(settings, monkeypatch):
    monkeypatch.setattr("osnip_bench.runner.auto.installed", lambda role: ["knn"])
    miss(*range(1, 20))
    update_baseline(BASELINE, "mine.py:Mask", "auto:prompts=4", **settings)
    assert defended().passed
    miss(*range(2, 21))
    assert defended().secrets == ["Newly out: card (line 21)."]


def test_a_search_whose_trials_ran_on_chosen_prompts_can_be_checked(settings, monkeypatch):
    monkeypatch.setattr("osnip_bench.runner.auto.installed", lambda role: ["knn", "dictionary"])
    rows = Path("rows.jsonl").read_text().splitlines()[1:3]
    Path("rows.jsonl").write_text("\n".join(rows + [json.dumps({"text": f"Hello {place}"}) for place in range(20)]))
    miss()
    records = run("mine.py:Mask", "auto:prompts=2", out="runs", dtype="float32", **settings)
    assert any(record.spec.data["count"] == 3 for record in records)
    update_baseline("stored.json", records="runs")
    update_baseline(BASELINE, "mine.py:Mask", "auto:prompts=2", **settings)
    assert check("stored.json", progress=False) and check(BASELINE, progress=False)
    miss(2)
    assert defended().secrets == ["Newly out: card (line 2)."]


def test_one_error_message_for_every_prompt_is_no_improvement(settings):
    miss(1, 2)
    update_baseline(BASELINE, "mine.py:Mask", "knn", **settings)
    Path("mine.py").write_text(DEFENSE.replace("return re.sub(", 'return "Service unavailable" or re.sub('))
    cell = defended(only_worse=True)
    assert cell.result == "better" and not cell.passed


def test_a_defense_of_vectors_keeps_its_tolerance(settings):
    miss(1, 2)
    update_baseline(BASELINE, "mine.py:Vectors", "knn", **settings)
    miss(1, 3)
    assert not defended().secrets
    miss(3, 4)
    assert defended().result == "worse" and "line 4" in defended().secrets[0]


@pytest.mark.parametrize(("defense", "result"), [("Random", "ok"), ("Mask", "worse")])
def test_a_wider_tolerance_serves_only_a_text_defense_that_draws_at_random(settings, defense, result):
    miss(1)
    update_baseline(BASELINE, f"mine.py:{defense}", "knn", **settings)
    edit_baseline(lambda fields: [rule.update(absolute=0.1) for rule in fields["tolerances"]["float32"].values()])
    miss(1, 2)
    assert defended().result == result


@pytest.mark.parametrize(
    ("before", "aged", "outcomes"),
    [
        ((), False, [((7,), "worse", "Newly out: card (line 8)")]),
        ((1,), False, [((1, 7), "worse", "1 secret more is out")]),
        ((1,), True, [((1, 7), "rescored", "Rule out a change in"), (range(1, 9), "worse", "7 secrets more are out")]),
    ],
)
def test_a_baseline_without_the_list_goes_by_its_counts(settings, before, aged, outcomes):
    def as_released(fields):
        fields["format"] = 1
        for record in fields["records"]:
            record.pop("details", None)
            record["metrics"] = {name: record["metrics"][name] for name in ("secret", "exposed")}
            record["contents"]["scoring"] -= aged

    miss(*before)
    update_baseline(BASELINE, "mine.py:Mask", "knn", **settings)
    edit_baseline(as_released)
    assert defended().passed
    for now, result, words in outcomes:
        miss(*now)
        verdict = check(BASELINE, only_worse=True, progress=False)
        assert not verdict and verdict.cells[-1].result == result and words in verdict.cases()[-1].failure
