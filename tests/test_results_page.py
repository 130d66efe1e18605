"""The committed results, and the pages that are made from them."""

import runpy
import sys
from pathlib import Path

import pytest

from osnip_bench import assess, load_records
from osnip_bench.records.schema import Estimate
from osnip_bench.scoring.recovery import VERSION

ROOT = Path(__file__).parent.parent
SCRIPT = ROOT / "scripts" / "results_page"


@pytest.mark.parametrize("name", ["reference", "elsewhere", "paper", "larger"])
def test_every_record_opens_and_is_whole_and_of_todays_scoring(name):
    folder = ROOT / "results" / name
    records = load_records(folder)
    assert len(records) == len(list(folder.glob("*.json"))) > 0
    assert {record.status for record in records} == {"ok"}
    assert {record.contents["scoring"] for record in records} == {VERSION}


def test_the_pages_follow_from_the_records(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT)
    monkeypatch.setattr(sys, "argv", ["results_page", "--check"])
    page = runpy.run_path(str(SCRIPT / "__main__.py"))
    page["main"]()
    ours, others, paper, larger = (load_records(page[name]) for name in ("REFERENCE", "ELSEWHERE", "PAPER", "LARGER"))
    contest, lacking = page["Contest"](assess(ours)), [record for record in paper if record.labels.task != "wikitext"]
    elsewhere = page["Elsewhere"](contest, others)
    with pytest.raises(LookupError, match="no record of wikitext"):
        page["results_page"](ours, "", elsewhere, lacking, larger)
    with pytest.raises(LookupError, match="no record of osnip on alpaca"):
        page["Elsewhere"](contest, [record for record in others if record.labels.defense != "osnip"])


@pytest.mark.parametrize(("low", "high", "verdict"), [(2, 3, "held"), (5, 6, "failed"), (3, 5, "could not be")])
def test_a_claim_is_judged_by_the_whole_interval(low, high, verdict):
    within = runpy.run_path(str(SCRIPT / "verdicts.py"))["within"]
    assert within(Estimate(value=low, low=low, high=high), 1, 4).startswith(verdict)
