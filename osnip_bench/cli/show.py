"""`osnip-bench show`."""

import sys
from typing import Any

import click

from .._internal.settings import DEFAULT_MODEL, SERVER_OPTIONS, Settings
from .failures import FAILED, reporting_failures
from .flags import flags_of, given
from .gating import PLUGIN


@click.command("show")
@click.argument("text")
@click.option("--defense", multiple=True, metavar=PLUGIN, help="A defense, or FILE.py:Class. `none` is always added.")
@click.option("--attack", multiple=True, default=["knn"], show_default=True, metavar=PLUGIN, help="An attack on each.")
@click.option("--model", default=DEFAULT_MODEL, show_default=True, metavar="NAME", help="A Hub id[@REV] or folder.")
@click.option(
    "--new-tokens", default=48, show_default=True, type=click.IntRange(min=0), help="The longest answer. 0 skips it."
)
@flags_of(
    Settings, only=("seed", "data_dir", "public_data", "stopwords", "device", "dtype", "wire_dtype", *SERVER_OPTIONS)
)
@reporting_failures
def command(
    text: str, defense: tuple[str, ...], attack: tuple[str, ...], model: str, new_tokens: int, **settings: Any
) -> None:
    """Show what is sent, recovered and answered for one text.

    With - for TEXT, it is read from stdin, and stays out of your shell's history. Nothing is stored.

    \b
    osnip-bench show "My landlord, Ivo Brandt, wants 900 euros by Friday. What can I do?" --defense osnip
    """
    from .._internal.progress import showing_progress
    from ..report.formats.cases import print_cases
    from ..report.formats.terminal import plain_console
    from ..runner.show import follow

    with showing_progress():
        text = sys.stdin.read().strip() if text == "-" else text
        cases = follow(text, defense, attack, model, new_tokens, **given(settings))
    print_cases(cases, plain_console())
    if any(case.fault or any(record.status == "failed" for record in case.records) for case in cases):
        sys.exit(FAILED)
