"""The real Presidio."""

from importlib.metadata import PackageNotFoundError

import pytest
import tiny_bert
import tiny_spacy
import tldextract
import torch

from osnip_bench import Context, InputError, Key, PluginError, Request, Rewrite, Turn, run
from osnip_bench.defenses import presidio
from osnip_bench.defenses._shared.presidio_engine import Analyzer, Finding
from osnip_bench.defenses.presidio import Placeholders, Presidio
from osnip_bench.plugins.base import attach


def rewritten(text, model, **options):
    attach(defense := Presidio(**options), Context(model))
    return defense, Rewrite(text, defense.rewrite(text, Key.derive(0)))


def test_placeholders_go_out_and_return_with_no_list_fetched(tmp_path, tiny_model, monkeypatch):
    monkeypatch.delattr(tldextract, "extract")  # the one that fetches
    text = "Alice of Köln is not <PERSON_1>. Mail Alice at a.b@example.org or c@example.org."
    defense, rewrite = rewritten(text, tiny_model, ner=str(tiny_spacy.build(tmp_path)))
    assert rewrite.text == (
        "<PERSON_2> of <LOCATION_1> is not <PERSON_1>. Mail <PERSON_2> at <EMAIL_ADDRESS_1> or <EMAIL_ADDRESS_2>."
    )
    answer = defense.finish("<PERSON_2>, EMAIL_ADDRESS_2, <PERSON_1>, <PERSON_20>", Request(text, rewrite, 8))
    assert answer == "Alice, c@example.org, <PERSON_1>, <PERSON_20>"
    assert {"presidio-analyzer", "spacy", "ner"} <= defense.fingerprint().keys()


def test_findings_that_overlap_are_covered_whole():
    spans = [(0, 4, "A", 0.5), (2, 7, "B", 0.9), (7, 8, "A", 0.5)]
    assert Rewrite("abcdefghi", Placeholders().edits("abcdefghi", map(Finding._make, spans))).text == "<B_1><A_1>i"


def test_what_is_missing_says_how_to_install_it(tiny_model, monkeypatch):
    with pytest.raises(InputError, match="python -m spacy download xx_absent_sm"):
        Presidio(ner="xx_absent_sm").fingerprint()
    with pytest.raises(InputError, match="no entity 'EMAIL_ADRESS'"):
        rewritten("", tiny_model, ner="none", entities="EMAIL_ADRESS")

    def absent(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(presidio, "version", absent)
    with pytest.raises(InputError, match=r"osnip-bench\[presidio\]"):
        Presidio().fingerprint()


@pytest.fixture(scope="module")
def defense(tmp_path_factory, tiny_model):
    return rewritten("", tiny_model, ner=str(tiny_spacy.build(tmp_path_factory.mktemp("spacy"))))[0]


def conversed(defense, *texts):
    """Return what is sent for each text, and the function that finishes an answer."""
    turn = Turn("user", "id", {})
    rewrites = [Rewrite(text, defense.rewrite_turn(text, Key.derive(0), turn)) for text in texts]
    request = Request(texts[-1], rewrites[-1], 8, turn)
    return [rewrite.text for rewrite in rewrites], lambda answer: defense.finish(answer, request)


def test_a_value_keeps_its_placeholder_through_its_conversation_alone(defense):
    sent, finish = conversed(defense, "a@example.org", "b@example.org or a@example.org", "Thanks")
    assert sent == ["<EMAIL_ADDRESS_1>", "<EMAIL_ADDRESS_2> or <EMAIL_ADDRESS_1>", "Thanks"]
    assert finish("<EMAIL_ADDRESS_1> <EMAIL_ADDRESS_2>") == "a@example.org b@example.org"
    sent, finish = conversed(defense, "b@example.org")
    assert (sent, finish("<EMAIL_ADDRESS_2>")) == (["<EMAIL_ADDRESS_1>"], "<EMAIL_ADDRESS_2>")


def test_a_value_that_is_found_as_two_types_has_one_placeholder():
    placeholders = Placeholders()
    edits = [placeholders.edits("Paris", [Finding(0, 5, kind, 1)])[0] for kind in ("PERSON", "LOCATION")]
    assert [edit.text for edit in edits] == ["<PERSON_1>"] * 2


def test_a_changed_placeholder_is_restored_but_not_inside_a_word(defense):
    _, finish = conversed(defense, "Alice")
    assert finish("<person_1>, Person_1's, [PERSON_1], 是PERSON_1的") == "Alice, Alice's, [Alice], 是Alice的"
    longer = "SALESPERSON_1 PERSON_10 PERSON_1a éPERSON_1 my_person_1 PERSON_1_2 2PERSON_1 <PERSON_11>"
    assert finish(longer) == longer


@pytest.mark.parametrize("typed", ["<PERSON_1>", "person_1", "<Person_1> <PERSON_2> <LITERAL_1> PERSON_1"])
def test_a_placeholder_that_the_user_typed_survives_in_any_turn(defense, typed):
    for texts in ([typed, "Alice"], ["Alice", typed], [f"Alice {typed}"], ["Alice", typed, "<LITERAL_1>", typed]):
        sent, finish = conversed(defense, *texts)
        assert "Alice" not in "".join(sent) and finish(" | ".join(sent)) == " | ".join(texts)


def test_a_repeated_text_is_analyzed_once(defense, monkeypatch):
    asked = []
    monkeypatch.setattr(Analyzer, "find", lambda self, text, *_: asked.append(text) or ())
    for last in ("Two", "Three"):
        conversed(defense, "One", last, "One")[1]("answer")
    assert asked == ["One", "Two", "Three"]


def test_the_language_chooses_the_recognizers_and_their_context(tiny_model):
    text = "NIF 55555555K, a@example.org"
    assert "55555555K" in rewritten(text, tiny_model, ner="none", language="de")[1].text
    assert rewritten(text, tiny_model, ner="none", language="es")[1].text == "NIF <ES_NIF_1>, <EMAIL_ADDRESS_1>"
    italian = rewritten("", tiny_model, ner="none", language="it", entities="IT_PASSPORT", threshold=0.3)[0]
    assert conversed(italian, "passaporto AA1234567", "codice AB7654321")[0] == [
        "passaporto <IT_PASSPORT_1>",
        "codice AB7654321",
    ]


def test_a_language_that_cannot_be_read_is_refused(tiny_model, defense):
    with pytest.raises(InputError, match="language=zz, as spaCy has no such language"):
        rewritten("", tiny_model, ner="none", language="zz")
    with pytest.raises(InputError, match="model of the language 'en', and not of 'de'"):
        rewritten("", tiny_model, ner=defense.ner, language="de")
    with pytest.raises(InputError, match=r"no entity 'US_SSN' with ner=none and language=de"):
        rewritten("", tiny_model, ner="none", language="de", entities="US_SSN")


def tagger(folder, bias=9.0, family="Bert"):
    """Save a classifier that takes every word for a name, and whose tokenizer states no window."""
    import transformers

    size = transformers.AutoConfig.from_pretrained(tiny_bert.build(folder)).vocab_size
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=size, max_position_embeddings=64, id2label={0: "O", 1: "B-PER"}, pad_token_id=0, **shape
    )
    model = getattr(transformers, f"{family}ForTokenClassification")(config)
    model.classifier.bias.data = torch.tensor([0, bias])
    model.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_tagger_that_states_no_window_still_reads_a_long_text(tmp_path, tiny_model, family):
    _, rewrite = rewritten("x " * 200 + "y", tiny_model, ner=tagger(tmp_path, family=family))
    assert rewrite.text == "<PERSON_1> " * 200 + "<PERSON_2>"


def test_a_tagger_that_throws_fails_the_cell(tmp_path, tiny_model, monkeypatch, caplog):
    from transformers import TokenClassificationPipeline

    def throw(self, inputs):
        raise RuntimeError("Ann Lee")

    monkeypatch.setattr(TokenClassificationPipeline, "_forward", throw)
    (data := tmp_path / "prompts.txt").write_text("I am Ann Lee")
    defense = Presidio(ner=tagger(tmp_path / "tagger"))
    record = run(defense, "read", model=tiny_model, data=str(data), out=tmp_path / "out", progress=False)[-1]
    assert (record.status, record.metrics) == ("failed", {}) and "RuntimeError on prompt 1" in record.reason
    assert "Ann Lee" not in caplog.text + record.reason


def test_scores_that_are_not_finite_are_an_error(tmp_path, tiny_model):
    with pytest.raises(PluginError, match="not finite"):
        rewritten("Ann", tiny_model, ner=tagger(tmp_path, float("nan")))


def test_a_pattern_that_runs_out_of_time_is_an_error(defense, monkeypatch):
    from presidio_analyzer import pattern_recognizer

    monkeypatch.setattr(pattern_recognizer, "REGEX_TIMEOUT_SECONDS", 1e-9)
    with pytest.raises(TimeoutError):
        conversed(defense, "write to c@example.org " * 200)


@pytest.mark.real
def test_the_default_model_finds_names_also_beyond_its_window(tiny_model):
    filler = "It was a long day. " * 90
    _, rewrite = rewritten(f"{filler}I am Sarah Connor from Berlin, phone 212-555-0123.", tiny_model)
    assert rewrite.text == f"{filler}I am <PERSON_1> from <LOCATION_1>, phone <PHONE_NUMBER_1>."
