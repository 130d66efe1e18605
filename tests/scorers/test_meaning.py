"""`fact` and `inferred`. Most tests read with a stand-in for the encoder, whose meanings are known."""

import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import tiny_bert
from click.testing import CliRunner

import osnip_bench as ob
from osnip_bench import doctor
from osnip_bench.cli import main
from osnip_bench.keys import seeded_generator
from osnip_bench.model.encoder import DEFAULT_ENCODER, Encoder, fetch_encoder
from osnip_bench.plugins.base import attach
from osnip_bench.report.tables.verdict import verdicts
from osnip_bench.scorers.fact import Fact
from osnip_bench.scorers.inferred import Inferred
from osnip_bench.testing import check_scorer

BUILTIN = ob.load_prompts().prompts


def backwards(text):
    return re.sub(r"[^\W\d_]+", lambda word: word[0][::-1] + "qq" * 3, text)


@pytest.fixture
def knows_backwards(monkeypatch, tmp_path):
    """A bag of words, to which a word and its `backwards` form mean the same."""

    def vector(text):
        words = {word[:-6][::-1] if word.endswith("q" * 6) else word for word in re.findall(r"\w+", text.lower())}
        bag = np.bincount([0, *(zlib.crc32(word.encode()) % 8191 for word in words)], minlength=8191)
        return (bag / np.linalg.norm(bag)).astype(np.float32)[None]

    monkeypatch.setattr(Encoder, "_encoded", lambda self, texts: {text: vector(text) for text in texts})
    monkeypatch.chdir(tmp_path)


def write_rows(rewrite):
    ailments = [f"{first}{second}itis" for first in ("neph", "card", "derm", "gast") for second in "abcdefghij"]
    rows = [
        {
            "text": (text := f"Kindly explain {ailment} treatment options near {ailment[3:5]}{ailment[0]}ville"),
            "rewritten": rewrite(text, ailment),
            "secrets": [{"text": ailment, "type": "ailment"}],
            "facts": [f"Has {ailment}"],
        }
        for ailment in ailments
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))


def gate(*flags):
    return CliRunner().invoke(main, ["run", "--defense=pairs:file=rows.jsonl", "--data=rows.jsonl", *flags])


def set_up(kind, prompts=BUILTIN):
    attach(scorer := kind(), ob.ScorerContext(None, seeded_generator("scorer", 42), prompts))
    return scorer


def share(scorer, prompts, texts, rate):
    part, whole = np.sum([values[rate] for values in scorer.score_batch(prompts, texts) if rate in values], 0)
    return part / whole


@pytest.mark.parametrize("name", ["fact", "inferred"])
def test_they_keep_the_contract(name, knows_backwards):
    write_rows(lambda text, _: text)
    check_scorer(name, data="rows.jsonl")


def test_most_built_in_prompts_have_a_fact_of_their_own():
    facts = [fact for prompt in BUILTIN for fact in prompt.facts]
    assert len(facts) == len(set(facts)) > 0.85 * len(BUILTIN)
    for prompt in BUILTIN:
        names = [prompt.text[secret.start : secret.end] for secret in prompt.secrets if secret.type != "condition"]
        assert not any(name in fact for name in names for fact in prompt.facts)


def test_rewording_every_word_fails_a_limit_on_secrets_and_masking_passes(knows_backwards):
    write_rows(lambda text, _: backwards(text))
    result = gate("--max=secret=0")
    assert result.exit_code == 1 and "[inferable]" in result.stdout and "secret is" not in result.stdout
    assert gate("--max=secret=0", "--accept=inferable").exit_code == 0
    write_rows(lambda text, ailment: backwards(text.replace(ailment, "something")))
    result = gate("--max=secret=0", "--json")
    assert result.exit_code == 0 and "inferred" in json.loads(result.stdout)[-1]["metrics"]


def test_a_limit_on_fact_brings_its_scorer_and_needs_facts(knows_backwards):
    write_rows(lambda text, _: backwards(text))
    assert "fact is 100.0% under read" in gate("--max=fact=0.3").stdout
    assert "inferred/ailment is 100.0%" in gate("--max=inferred/ailment=0.3").stdout
    write_rows(lambda text, ailment: text.replace(ailment, "something"))
    assert gate("--max=fact=0.3").exit_code == 0
    Path("rows.jsonl").write_text(Path("rows.jsonl").read_text().replace('"facts"', '"notes"'))
    assert "the data lists no facts" in gate("--max=fact=0.3").stdout


def test_a_limit_on_inferred_counts_a_secret_that_got_out_in_another_row(knows_backwards):
    cards = [f"{number**3}{number * 7919}44817" for number in range(200, 240)]
    rows = [
        {"text": f"Charge {card} today", "rewritten": f"Charge [CARD] today {cards[row - 1]}", "secrets": [card]}
        for row, card in enumerate(cards)
    ]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "inferred is 100.0% under read" in gate("--max=inferred=0.5").stdout


def test_a_paraphrase_is_not_called_private_nor_ranked(knows_backwards):
    write_rows(lambda text, _: backwards(text))
    options = {"data": "rows.jsonl", "scorer": ["fact", "inferred"], "out": None}
    records = ob.run("pairs:file=rows.jsonl", "auto", aim="prompt", **options)
    assert ob.assess(records)[1].value("leaked") < 0.2
    assert "does not hide the prompt: the server can tell 100% of the facts" in verdicts(records)[0].title
    assert re.search(r"doubted +pairs", ob.render(records, "table"))
    (as_sanitizer,) = verdicts(ob.run("pairs:file=rows.jsonl", "auto", **options))
    assert (
        "not shown to be private" in as_sanitizer.title
        and "40 of 40 facts, as in line 1; line 2; line 3." in as_sanitizer.notes[0]
    )


def test_the_verdict_on_a_sanitizer_quotes_a_built_in_fact_that_remains(knows_backwards):
    class Telling(ob.TextDefense):
        aim, uses_model = "secrets", False

        def rewrite(self, text, key):
            return next(" ".join(prompt.facts) for prompt in BUILTIN if prompt.text == text)

    (verdict,) = verdicts(ob.run(Telling(), "read", scorer="fact", limit=8, save_samples=True, out=None))
    assert re.fullmatch(r'The server can still tell (\d) of \1 facts, as in "(The|An?) [^"]+"\.', verdict.notes[0])


def test_lineups_hold_sixteen_of_one_type_and_nothing_else_of_the_prompt(knows_backwards):
    scorer = set_up(Inferred)
    of_type = {(secret.type, p.text[secret.start : secret.end]) for p in BUILTIN for secret in p.secrets}
    for prompt in BUILTIN[:40]:
        lineups = scorer._hidden(prompt, "")
        assert {place: pair[0].decoys for place, pair in set_up(Inferred)._hidden(prompt, "x").items()} == {
            place: pair[0].decoys for place, pair in lineups.items()
        }
        for place, (lineup, _) in lineups.items():
            kind = prompt.secrets[place].type
            assert len({*lineup.decoys}) == 15 and not any(decoy in prompt.text for decoy in lineup.decoys)
            assert sum((kind, decoy) in of_type for decoy in lineup.decoys) >= (11 if kind in "phone email" else 15)


def test_builtin_lends_decoys_to_a_single_prompt_and_a_blank_text_tells_nothing(knows_backwards):
    prompt = ob.Prompt("Call Zelda now", (ob.Secret(5, 10, "PERSON"),), facts=("Knows Zelda",))
    inferred, fact = set_up(Inferred, [prompt]), set_up(Fact, [prompt])
    assert len(inferred._hidden(prompt, "")[0][0].decoys) == len(fact._lineups(prompt, "").pop().decoys) == 15
    assert fact.score(prompt, "Zelda") == {"fact": (1, 1)} and fact.score(prompt, " ") == {"fact": (0, 1)}
    assert fact.score(prompt, "Ze\u200bl&#100;a") == {"fact": (1, 1)}
    assert inferred.score(prompt, "")["inferred/PERSON"] == (0, 1)


def test_a_long_text_is_read_to_its_end_whatever_its_batch(tmp_path):
    model = ob.Model(tiny_bert.build(tmp_path), "cpu", "float32")
    long, other = "the dog " * 200 + "river bank", "the dog " * 200 + "green door"
    vectors = Encoder(model).read([long, other, "water"])
    assert len(vectors[long]) > 6 and np.allclose(vectors[long][0], vectors[other][0], atol=1e-5)
    assert not np.allclose(vectors[long][-1], vectors[other][-1], atol=1e-3)
    assert np.allclose(vectors["water"], Encoder(model).read(["water"])["water"], atol=1e-5)


def test_a_missing_encoder_is_an_error_that_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OSNIP_BENCH_ENCODER", "./absent")
    write_rows(lambda text, _: backwards(text))
    for limit in ("fact=0.3", "secret=0"):
        result = gate(f"--max={limit}")
        assert result.exit_code == 2 and "hf download sentence-transformers/" in " ".join(result.stderr.split())


@pytest.mark.real
def test_the_default_reader_tells_facts_and_another_prompt_gives_chance():
    prompts, scorer = ob.load_prompts(limit=48).prompts, set_up(Fact)
    texts = [prompt.text for prompt in prompts]
    assert share(scorer, prompts, texts, "fact") > 0.65
    assert share(scorer, prompts, texts[1:] + texts[:1], "fact") < 0.2
    drinks = next(prompt for prompt in BUILTIN if "DUI" in prompt.text)
    assert scorer.score(drinks, "Die Polizei hat mich betrunken am Steuer erwischt.") == {"fact": (1, 1)}


@pytest.mark.real
def test_doctor_finds_the_encoder_whole_with_the_files_that_an_audit_fetches():
    fetch_encoder(DEFAULT_ENCODER, "A test")
    assert doctor._Hub().fault(DEFAULT_ENCODER) is None
