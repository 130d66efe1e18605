"""The table of several defenses, and `agree` as usefulness. The records are built by hand."""

from assessed import CONTROL, DELETING, attack, audited, of, utility

from osnip_bench import Flag, over_limits
from osnip_bench.records.schema import Metric, PluginSpec, Score
from osnip_bench.report.plot import charts
from osnip_bench.report.tables.decision import conclusion
from osnip_bench.report.tables.frontier import frontiers
from osnip_bench.report.tables.leaderboard import leaderboards


def sanitizer(name, secrets, agree, **more):
    labels = {"aim": "secrets", "finishes": True} | more
    return [attack(name, "knn", 36, secrets, contest={"knn": 1}, **labels), utility(name, "agree", agree, **labels)]


def decided(*records):
    (table,) = conclusion([*CONTROL, *records], None)
    return table


def test_it_names_the_one_that_lets_out_least_and_gives_each_a_column():
    table = decided(*sanitizer("a", 18, 0.9), *sanitizer("b", 1, 0.8))
    assert table.title == "b lets out the fewest secrets: 2.5%."
    rows = {row[0].text: dict(zip(table.columns, (cell.text for cell in row), strict=True)) for row in table.rows}
    assert rows["Secrets that get out"]["a"].startswith("45") and rows["Answers' meaning kept"]["b"].startswith("80")


def test_a_lead_within_the_intervals_is_said_to_be_unclear():
    assert "but not clearly fewer than a" in decided(*sanitizer("a", 3, 0.9), *sanitizer("b", 1, 0.8)).title


def test_neither_a_lossy_nor_a_doubted_defense_is_named():
    doubted = sanitizer("doubted", 0, 0.9)
    doubted[0].flags.append(Flag("blocked", "It refused half."))
    title = decided(*sanitizer("lossy", 0, 0.2), *doubted, *sanitizer("sound", 2, 0.8)).title
    assert "sound lets out the fewest" in title and "lossy" not in title and "doubted" not in title
    assert decided(*sanitizer("lossy", 0, 0.2), *doubted).title.startswith("None can be recommended")


def test_agree_ranks_plots_and_limits_a_defense_with_a_last_step():
    records = [*CONTROL, *sanitizer("a", 2, 0.8), utility("a", "kept", 0.3, aim="secrets", finishes=True)]
    assert of(records).usefulness.measure == "agree"
    assert "Agree" in leaderboards(records)[0].columns
    assert [chart.utility for chart in charts(frontiers(records))] == ["agree"]
    assert over_limits(records, {}, least={"agree": 0.7}) == []
    assert "under the limit" in over_limits(records, {}, least={"agree": 0.9})[0]


def test_a_last_step_counts_if_any_record_saw_it():
    """A program offers its way back only in its replies."""
    records = [*CONTROL, *audited("a", 4, 4, 0.3), utility("a", "agree", 0.8, finishes=True)]
    assert of(records).usefulness.measure == "agree" and of(records[:-1]).usefulness.measure == "kept"


def test_a_local_model_that_answers_by_itself_earns_no_usefulness():
    labels = {"finishes": True, "answers_alone": True}
    records = [*CONTROL, *audited("a", 0, 0, 0.05, **labels), utility("a", "agree", 0.98, **labels)]
    assert of(records).usefulness.measure == "kept" and "local-model" in [doubt.name for doubt in of(records).doubts]
    assert leaderboards(records)[0].rows[0][0].text == "too lossy"


def test_the_frontier_of_a_long_lived_key_follows_the_main_one():
    again = [attack("a", task, 36, 2, aim="secrets") for task in ("knn", "bayes", "context", "decipher")]
    for record in again:
        record.spec.key_scope, record.spec.known, record.id = "user", 64, f"{record.id}-known"
    found = frontiers([*again, *CONTROL, *sanitizer("a", 2, 0.8)])
    assert [frontier.points[0].conditions.known for frontier in found] == [0, 64]


def test_deleting_nothing_lets_out_what_no_defense_does():
    """So a defense that changes nothing is not worse than deleting words on a scorer's rate."""

    def scored(records, fact):
        records[0].metrics["fact"] = Metric(value=fact, low=fact - 0.05, high=fact + 0.05, n=40, floor=0.0625)
        records[0].scores["fact"] = Score(
            scorer=PluginSpec(name="fact"), rates={"fact": "Facts"}, contents={}, inputs=""
        )
        return records

    control = scored([attack("none", "knn", 40, 40)], 0.75)
    drop = scored(audited("drop:share=0.5", 20, 20, 0.5), 0.3)
    found = of([*control, *drop, *scored(audited("a", 40, 40, 1.0), 0.75)]).against_deleting
    assert (found.rates["fact"], found.result) == (0.75, "unclear")


def test_deleting_words_is_not_said_to_keep_less_than_nothing():
    table = decided(*DELETING, *audited("a", 40, 40, -0.5))
    (kept,) = (row for row in table.rows if "kept" in row[0].text)
    assert (kept[1].text[:3], kept[table.columns.index("Deleting words")].text) == ("-50", "0%")
