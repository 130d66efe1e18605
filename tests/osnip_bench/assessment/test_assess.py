"""The Assessment, and that every view agrees with it. The records are built by hand."""

import json

import pytest
from assessed import CONTROL, DELETING, PROMPTS, TRIAL, attack, audited, of, utility
from hypothesis import given, settings
from hypothesis import strategies as st

from osnip_bench import Results, assess, compare, over_limits, render
from osnip_bench.plugins.benchmark import Measure
from osnip_bench.records.schema import PluginSpec, Score
from osnip_bench.report.formats.terminal import as_text
from osnip_bench.report.tables.frontier import frontiers
from osnip_bench.report.tables.leaderboard import leaderboards
from osnip_bench.report.tables.table import number
from osnip_bench.report.tables.verdict import WIDTH, short_name, verdicts
from osnip_bench.scoring.intervals import summarize
from osnip_bench.scoring.recovery import VERSION


def column(table, name, defense="a"):
    (row,) = [row for row in table.rows if row[1].text == defense]
    return row[table.columns.index(name)].text


hits = st.one_of(st.just(0), st.integers(0, PROMPTS))
attacks = st.tuples(hits, hits, st.sampled_from([TRIAL, 20, PROMPTS]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.tuples(hits, hits),
    st.lists(attacks, max_size=3),
    attacks,
    st.sampled_from(["prompt", "secrets"]),
    st.sampled_from([0, 0.2, 0.6]),
)
def test_every_view_agrees_and_one_more_attack_helps_no_defense(finalist, others, added, aim, limit):
    names = [f"attack{place}" for place in range(len(others))]
    records = [*CONTROL, attack("a", "knn", *finalist, contest=dict.fromkeys(["knn", *names[:1]], 1), aim=aim)]
    records += [attack("a", name, *result, aim=aim) for name, result in zip(names, others, strict=True)]
    more = [*records, attack("a", "added", *added, aim=aim)]
    before, after = of(records), of(more)
    (board,), (verdict,), (frontier,) = leaderboards(more), verdicts(more), frontiers(more)
    (row,) = (row for row in Results(more).to_frame(by="defense").to_dict("records") if row["defense"] == "a")
    (point,) = (point for point in frontier.points if point.defense == "a")
    for place, rate in enumerate(("leaked", "secret")):
        value = after.value(rate)
        assert value >= before.value(rate)
        assert value == point.value(rate) == row[rate] == after.to_dict()["rates"][rate]["value"]
        assert number(value) == column(board, rate.capitalize()) == verdict.rows[place][1].text.rstrip("%")
        faults = over_limits(more, {rate: limit})
        assert faults or not over_limits(records, {rate: limit})
        assert any("% under " in fault for fault in faults) == (value > limit)


def test_each_rate_has_its_own_worst_attack_in_every_view():
    records = [*CONTROL, attack("a", "words", 30, 2), attack("a", "digits", 4, 36), attack("b", "words", 20, 20)]
    assert {rate: found.record.labels.task for rate, found in of(records).rates.items()} == {
        "leaked": "words",
        "secret": "digits",
        "exposed": "digits",
    }
    assert [column(leaderboards(records)[0], name) for name in ("Leaked", "Secret")] == ["75.0", "90.0"]
    assert "75% of the words and 90% of the secrets" in verdicts(records)[0].title
    difference = compare("a", "b", records)
    assert (difference["leaked"].a.value, difference["secret"].a.value) == (0.75, 0.9)


def test_a_trial_counts_only_if_it_found_more_than_the_finalists():
    final = attack("a", "knn", 10, 0, contest={"knn": 1, "other": 1})
    assessment = of([final, attack("a", "knn", 4, 0, TRIAL), attack("a", "other", 3, 1, TRIAL)])
    assert (assessment.value("leaked"), assessment.value("secret")) == (0.25, 0.125)


def test_every_view_says_that_only_knn_ran():
    records = [*CONTROL, attack("a", "knn", 0, 0), utility("a", "kept", 0.9), attack("b", "knn", 30, 30)]
    views = [str(Results(records)), as_text(verdicts(records)), str(compare("a", "b", records))]
    views += [render(records, "table", tables=["leaderboard"]), render(records, "table", leaks=True)]
    for text in [*views, render(records, "html")]:
        assert "Only knn ran, so it may leak more" in " ".join(text.split())
    assert verdicts(records)[0].title.startswith("a is not shown to be private")


def test_the_aim_decides_the_headline_the_rank_and_the_comparison():
    records = [*CONTROL, *DELETING, *audited("whole", 4, 4, 0.9)]
    for name, words, secrets in (("few", 38, 2), ("some", 37, 4), ("most", 36, 22)):
        records += audited(name, words, secrets, 0.9, aim="secrets")
    whole, marked = leaderboards(records)
    assert [row[1].text for row in whole.rows] == ["whole", "drop:share=0.5", "none"]
    assert [(row[0].text, row[1].text) for row in marked.rows[:3]] == [("1", "few"), ("2", "some"), ("3", "most")]
    titles = {verdict.title.split()[0]: verdict.title for verdict in verdicts(records)}
    assert "lets out 5.0% of the secrets (2 of 40)" in titles["few"] and "lets out 55% of" in titles["most"]
    assert of(records, "few").against_deleting.result == "better"
    assert of(records, "few").against_deleting.results["leaked"] == "unclear"
    assert set(of(records, "most").outdone_by) == {"whole", "few", "some"}


def test_a_defense_beats_deleting_words_only_if_it_is_no_worse_on_the_secrets_and_is_not_doubted():
    def result(*records):
        return of([*CONTROL, *DELETING, *records]).against_deleting.result

    assert result(*audited("a", 4, 4, 0.6)) == "better"
    assert result(*audited("a", 4, 30, 0.6)) == "unclear"
    assert result(attack("a", "knn", 4, 4), utility("a", "kept", 0.6)) == "unclear"
    assert result(*audited("a", 39, 39, 0.6)) == "worse"
    rarest = [attack("drop:share=0.2,by=rarity", "knn", 4, 0), utility("drop:share=0.2,by=rarity", "kept", 0.6)]
    assert result(*audited("a", 4, 4, 0.6), *rarest) == "unclear"


def test_a_defense_that_finishes_the_answer_is_ranked_by_its_finished_answers():
    records = [*CONTROL, *audited("a", 4, 4, 1.0, finishes=True), *audited("b", 8, 8, 0.7)]
    assert column(leaderboards(records)[0], "Rank") == "no Agree"
    ruined, sound = ([*records, utility("a", "lookup", value, 0.6, finishes=True)] for value in (0, 0.54))
    assert [column(leaderboards(each)[0], "Rank") for each in (ruined, sound)] == ["too lossy", "1"]
    assert "no answer is right" in verdicts(ruined)[0].title
    assert of(sound).usefulness.share.value == pytest.approx(0.9)


def test_seeds_pool_into_one_row_with_their_spread_and_any_of_them_fails_a_limit():
    records = []
    for seed, secrets in ((1, 0), (2, 4), (3, 8)):
        records += [attack("none", "knn", PROMPTS, PROMPTS, seed=seed), *audited("a", 20, secrets, 0.8, seed=seed)]
    found = of(records).rates["secret"].metric
    assert (found.value, found.seeds) == (pytest.approx(0.1), [0, 0.1, 0.2])
    (board,) = leaderboards(records)
    assert len(board.rows) == 2 and "seed 1+2+3" in board.subtitle
    assert board.rows[0][board.columns.index("Secret")].detail.endswith("sd 10.0")
    assert str(Results(records)).count("sd 10.0") >= 1 and "3 seeds" in str(Results(records))
    assert "secret is 20.0%" in over_limits(records, {"secret": 0.15})[0]


def test_other_conditions_are_never_pooled_or_ranked_together():
    older = attack("a", "norm", 40, 40)
    older.contents["scoring"] = VERSION - 1
    assert sorted(found.value("leaked") for found in assess([attack("a", "knn", 4, 4), older])) == [0.1, 1]


def test_the_verdict_fits_a_screen_with_a_short_name_and_no_path():
    name = "/home/someone/projects/sanitizers/version-two/mine.py:Mine"
    records = [*CONTROL, *DELETING, *audited("a", 36, 9, 0.7, aim="secrets"), utility("a", "lookup", 0.4, 0.6)]
    for record in records[3:]:
        record.labels.defense, record.labels.aim = name, "secrets"
    (verdict,) = verdicts(records)
    lines = as_text([verdict], WIDTH).splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= WIDTH and "/" not in "".join(lines)
    assert lines[0].startswith("Mine lets out 22% of the secrets (9 of 40)")
    steps = [note for note in verdict.notes if note.startswith("Next: ")]
    assert 1 <= len(steps) <= 3 and "card (9 of 40)" in steps[0]
    json.dumps([assessment.to_dict() for assessment in assess(records)], allow_nan=False)


@pytest.mark.parametrize(
    ("argument", "name"),
    [
        ("./a/b/mine.py:Mine:k=2", "Mine:k=2"),
        ("pairs:file=/tmp/x/pairs.csv", "pairs:file=pairs.csv"),
        (r"C:\work\mine.py:Mine", "Mine"),
        ("osnip", "osnip"),
    ],
)
def test_a_short_name_has_no_folder(argument, name):
    assert short_name(argument) == name


def with_facts(records, told):
    """The attack among `records` lets the first `told` prompts' facts out."""
    record = records[0].model_copy(deep=True)
    for sample in record.samples:
        sample.values["fact"] = sample.index < told, 1
    record.metrics["fact"] = summarize(record.samples, {"fact": Measure()})["fact"]
    record.metrics["fact"].floor = 1 / 16
    record.scores = {"fact": Score(scorer=PluginSpec(name="fact"), rates={"fact": "Facts it can tell"})}
    return [record, *records[1:]]


@pytest.mark.parametrize(
    ("told", "by_deleting", "result", "words"),
    [
        (3, 12, "better", "held against the attacks tried"),
        (10, 16, "better", "hides only part of the prompt: the server can tell 25% of the facts"),
        (16, 12, "unclear", "would let out more words, but fewer facts: it does not beat that"),
        (16, None, "unclear", "but its facts were not measured"),
        (32, 36, "unclear", "does not hide the prompt: the server can tell 80% of the facts"),
    ],
)
def test_the_facts_count_against_a_defense_that_hides_the_words(told, by_deleting, result, words):
    deleting = DELETING if by_deleting is None else with_facts(DELETING, by_deleting)
    records = [*CONTROL, *deleting, *with_facts(audited("a", 0, 0, 0.5), told)]
    assert of(records).against_deleting.result == result
    assert words in " ".join(as_text(verdicts(records), WIDTH).split())
    assert column(leaderboards(records)[0], "Fact") == number(told / PROMPTS)
    assert "The facts that get out, against what is kept" in render(records, "html")


def test_a_defense_that_ties_on_words_is_worse_if_clearly_more_facts_get_out():
    records = [*CONTROL, *with_facts(DELETING, 12), *with_facts(audited("a", 18, 0, 0.5), 36)]
    assert of(records).against_deleting.result == "worse"
    assert "would let out clearly fewer facts" in verdicts(records)[0].notes[0]
