import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from osnip_bench.cli import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_internal_value(command):
    result = CliRunner().invoke(main, [command, "--help"])
    assert result.exit_code == 0 and "Usage:" in result.output
    assert "Undefined" not in result.output and "default: None" not in result.output


def test_a_stream_that_lacks_a_character_gets_a_stand_in():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-m", "osnip_bench", "list"], env=environment, capture_output=True)
    assert done.returncode == 0 and b"exp(??" in done.stdout
