import pytest
import toys
from click.testing import CliRunner

from osnip_bench.cli import main

TEXT = "The quick brown fox jumps"
DEFENSES = """
from osnip_bench import TextDefense

class Swap(TextDefense):
    def rewrite(self, text, key):
        return text.replace("fox", "dog")

    def finish(self, answer, request):
        return "restored from " + request.rewrite.text
"""


@pytest.fixture
def show(tiny_folder):
    def show(text, *arguments, **keywords):
        command = ["show", text, "--model", str(tiny_folder), "--new-tokens", "4", *arguments]
        return CliRunner().invoke(main, command, **keywords)

    return show


def test_it_shows_what_is_sent_recovered_and_answered_without_colour(show, tmp_path, tiny_model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "swap.py").write_text(DEFENSES)
    result = show(TEXT, "--defense", "swap.py")
    control, defended = result.stdout.split("swap.py:Swap")
    assert result.exit_code == 0
    assert TEXT in control and "⟦" not in control
    assert ascii(tiny_model.answer([TEXT], 4)[0].split()[0])[1:3] in ascii(control)
    assert "The quick brown⟦ dog⟧ jumps" in defended
    assert "server says" in defended and "restored from The quick brown dog jumps" in defended
    assert [path.name for path in tmp_path.iterdir()] == ["swap.py"]


def test_the_text_cannot_steer_the_terminal_or_forge_a_mark(show):
    result = show("-", "--new-tokens", "0", input="[red]a\x1b[2J ⟧b")
    assert "[red]a\\x1b[2J \\u27e7b" in result.stdout and "\x1b" not in result.stdout


def test_a_text_that_is_deleted_whole_is_still_answered(show):
    result = show(TEXT, "--defense", f"{toys.__file__}:Words:how=erase")
    assert result.exit_code == 0 and result.stdout.count("(nothing)") >= 2 and result.stdout.count("answer") == 2


def test_a_broken_defense_is_shown_as_failed(show):
    result = show(toys.PROMPTS[2], "--defense", f"{toys.__file__}:Broken")
    assert result.exit_code == 3 and "NaN" in result.stdout


def test_an_empty_text_is_refused(show):
    result = show("  ")
    assert result.exit_code == 2 and "empty" in result.stderr
