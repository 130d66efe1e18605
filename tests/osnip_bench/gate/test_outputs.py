"""The reports for CI show this run, however it ends."""

import sys
from xml.etree.ElementTree import parse

import click
import pytest
from click.testing import CliRunner

from osnip_bench._internal.errors import InputError
from osnip_bench.cli.ci import ReportingCommand
from osnip_bench.gate.outputs import Case, ci_reports
from osnip_bench.report.tables.table import Table

PASS = [Case("cell", output="fine")], [Table("It passed", "", [], 0, notes=["All held."])]


@pytest.fixture
def files(tmp_path):
    """The reports of an earlier run, which passed."""
    paths = tmp_path / "gate.xml", tmp_path / "gate.md"
    with ci_reports("gate", *paths) as reports:
        reports.write(*PASS)
    return paths


def counts(junit):
    suite = parse(junit).find("testsuite")
    return [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]


def last_section(summary):
    return summary.read_text().rpartition("# ")[2]


def test_a_finished_run_replaces_the_junit_file_and_appends_to_the_summary(files):
    junit, summary = files
    earlier = summary.read_text()
    with ci_reports("gate", *files) as reports:
        reports.write([Case("a\x00<", "Too high.", "drift", "1\n2"), Case("b", skipped="n/a"), Case("c")], PASS[1])
    assert counts(junit) == [3, 1, 0, 1]
    failure = parse(junit).find(".//failure")
    assert (failure.get("type"), failure.get("message"), failure.text) == ("drift", "Too high.", "1\n2")
    assert summary.read_text() == f"{earlier}\n{earlier}"


def test_no_earlier_pass_stands_while_the_run_could_be_killed(files):
    with ci_reports("gate", *files):
        assert counts(files[0]) == [1, 0, 1, 0]
        assert "did not finish" in last_section(files[1])


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit, RuntimeError, InputError, click.UsageError])
def test_an_error_is_reported_without_the_text_of_outside_code(files, kind):
    with pytest.raises(kind), ci_reports("gate", *files):
        raise kind("my PIN is 4711")
    assert counts(files[0]) == [1, 0, 1, 0]
    assert "did not finish" in last_section(files[1])
    assert all("4711" not in file.read_text() and "killed" not in file.read_text() for file in files)


@pytest.mark.parametrize(("failure", "expected"), [(None, [2, 0, 1, 0]), ("Too high.", [1, 1, 0, 0])])
def test_an_exit_spoils_a_pass_and_leaves_a_failure(files, failure, expected):
    def run():
        with ci_reports("gate", *files) as reports:
            reports.write([Case("cell", failure)], PASS[1])
            sys.exit(1)

    with pytest.raises(SystemExit):
        run()
    assert counts(files[0]) == expected


@pytest.mark.parametrize("bad", ["", "baseline.json", "baseline.json/gate.md", "gate.xml"])
def test_a_file_that_cannot_be_written_is_refused_at_once_and_the_other_says_so(files, tmp_path, bad):
    baseline = tmp_path / "baseline.json"
    baseline.write_text("{}")
    with pytest.raises(InputError) as caught, ci_reports("gate", files[0], tmp_path / bad, baseline):
        pytest.fail("The run began.")
    assert parse(files[0]).find(".//error").get("message") == str(caught.value)
    assert baseline.read_text() == "{}"


@click.command("gate", cls=ReportingCommand)
@click.argument("baseline")
@click.option("--limit", type=int)
@click.option("--junit")
@click.option("--summary")
def command(**_):
    pytest.fail("The command ran.")


@pytest.mark.parametrize("mistake", [["b", "--limt", "3"], ["b", "--limit", "x"], [], ["b", "c"]])
def test_a_usage_error_is_reported(files, mistake):
    result = CliRunner().invoke(command, [*mistake, "--junit", str(files[0]), f"--summary={files[1]}"])
    assert result.exit_code == 2
    assert parse(files[0]).find(".//error").get("message") in result.output
    assert "did not finish" in last_section(files[1])


def test_a_flag_without_its_value_does_not_overwrite_the_baseline(tmp_path):
    baseline = tmp_path / "baseline.json"
    baseline.write_text("{}")
    assert CliRunner().invoke(command, ["--junit", str(baseline)]).exit_code == 2
    assert baseline.read_text() == "{}"
