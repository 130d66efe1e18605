"""The real Presidio."""

from importlib.metadata import PackageNotFoundError
from types import SimpleNamespace

import pytest
import tiny_spacy
import tldextract

from osnip_bench import Context, InputError, Key, Request, Rewrite
from osnip_bench.defenses import presidio
from osnip_bench.defenses.presidio import Presidio, placeholders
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
    found = [SimpleNamespace(start=a, end=b, entity_type=kind, score=score) for a, b, kind, score in spans]
    assert Rewrite("abcdefghi", placeholders("abcdefghi", found)).text == "<B_1><A_1>i"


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


@pytest.mark.real
def test_the_default_model_finds_names_also_beyond_its_window(tiny_model):
    filler = "It was a long day. " * 90
    _, rewrite = rewritten(f"{filler}I am Sarah Connor from Berlin, phone 212-555-0123.", tiny_model)
    assert rewrite.text == f"{filler}I am <PERSON_1> from <LOCATION_1>, phone <PHONE_NUMBER_1>."
