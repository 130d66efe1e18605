"""`osnip-bench analyze`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from .._internal.errors import InputError
from .._internal.plugin_process import running_plugins
from .._internal.printable import printable
from .._internal.quoting import note_reading, reads_private_text
from .._internal.settings import DEFAULT_MODEL, READING_OPTIONS, Settings
from ..paper.figures import COSINES, PROMPT, TOKEN
from .failures import FAILED, reporting_failures
from .flags import flags_of, given
from .gating import PLUGIN

if TYPE_CHECKING:
    from ..paper.figures.figure import Analysis

_KINDS = ("png", "pdf")
_SERVING = ("seed", "device", "dtype", "wire_dtype", "allow_cleartext")
_DATA = ("data", *READING_OPTIONS, "data_dir", "stopwords")
_model = click.option(
    "--model", default=DEFAULT_MODEL, show_default=True, metavar="NAME", help="A Hub id[@REV] or folder."
)


def _defenses(*default: str, help: str) -> Any:
    return click.option(
        "--defense", multiple=True, default=default, show_default=bool(default), metavar=PLUGIN, help=help
    )


def _count(flag: str, default: int, help: str, least: int = 1) -> Any:
    return click.option(
        flag, default=default, show_default=True, type=click.IntRange(min=least), metavar="N", help=help
    )


def _writing(make: Callable[..., Analysis]) -> Callable[..., None]:
    """Adds `--out`, `--format` and `--bare`, and writes the figure that `make` returns."""

    @click.option("--out", default="results/runs/figures", show_default=True, metavar="DIR", help="Where to write.")
    @click.option(
        "--format", "kind", type=click.Choice(_KINDS), help="The image's.  [default: png, and with --bare both]"
    )
    @click.option("--bare", is_flag=True, help="For a paper: at its printed size, with no title or caption in it.")
    @reporting_failures
    @functools.wraps(make)
    def write(out: str, kind: str | None, bare: bool, **arguments: Any) -> None:
        from .._internal.progress import showing_progress
        from .._internal.storage import require_writable
        from ..paper.figures.figure import style

        folder = Path(out).expanduser()
        shows_prompt = arguments.get("text", PROMPT) != PROMPT or arguments.get("token", TOKEN) != TOKEN
        note_reading(None if shows_prompt else "builtin")
        require_writable(folder, reads_private_text())
        with style(bare):
            with showing_progress(), running_plugins():
                analysis = replace(make(bare, **arguments), shows_prompt=shows_prompt)
            paths = analysis.save(folder, [kind] if kind else _KINDS if bare else ["png"], bare, reads_private_text())
        caption = [f"Caption: {analysis.title}. {analysis.note}"] if bare else []
        for line in [*(f"Wrote {path}" for path in paths), *caption, *analysis.findings]:
            click.echo(printable(line))
        if analysis.failed:
            sys.exit(FAILED)

    return write


@click.group("analyze", short_help="Draw a figure of the paper from measurements.")
def command() -> None:
    """Draw a figure of the OSNIP paper from measurements, with its numbers as CSV."""


@command.command()
@_defenses("osnip:checkpoint=paper", help="An encryptor. Repeat it for a row of panels each.")
@_writing
def training(bare: bool, defense: tuple[str, ...]) -> Analysis:
    """Losses and held-out figures by step (Figures 2 and 8)."""
    from ..paper.figures.training import load_logs, present

    return present(load_logs(defense), bare)


@command.command()
@_defenses("osnip", help="An embedding defense.")
@_model
@click.option("--text", default=PROMPT, show_default=True, help="The prompt. The image and the CSV show it.")
@_count("--new-tokens", 16, "Tokens to generate after it.")
@_count("--keys", 4, "Draws of the defense and of the noise to average.")
@click.option("--no-template", "template", flag_value=False, default=True, help="Leave out the model's chat template.")
@flags_of(Settings, only=_SERVING)
@_writing
def layers(
    bare: bool, defense: tuple[str, ...], model: str, text: str, new_tokens: int, keys: int, template: bool, **rest: Any
) -> Analysis:
    """Clean against perturbed states (Figures 3 and 7)."""
    from ..paper.figures.layers import measure, present

    return present(measure(defense, model, Settings(**given(rest)), text, new_tokens, keys, template), bare)


@command.command()
@click.argument("folders", nargs=-1, metavar="[DIR]...", type=click.Path(path_type=Path))
@_defenses(help="An encryptor, as osnip:checkpoint=NAME. Repeat it for more.  [default: all that are shipped]")
@click.option("--utility", type=click.Choice(["kl", "ppl_ratio"]), default="kl", show_default=True, help="The x axis.")
@_writing
def frontier(bare: bool, folders: tuple[Path, ...], defense: tuple[str, ...], utility: str) -> Analysis:
    """Privacy against utility, from records or along training (Figure 4).

    With folders that `run` wrote, it draws what leaks against what is kept, with a line for each sweep, and against
    the harmless words removed where `breaks` ran. Without, it draws KNN top-10 against --utility from the training
    logs of --defense.
    """
    if folders:
        from ..paper.figures import tradeoff
        from ..report.results import load_folders

        if defense or click.get_current_context().get_parameter_source("utility") is ParameterSource.COMMANDLINE:
            raise InputError("--defense and --utility are for training logs. Give them or folders, and not both.")
        return tradeoff.present(load_folders(folders), bare)
    from ..paper.figures.frontier import measure, present
    from ..paper.figures.training import shipped_encryptors

    return present(measure(defense or shipped_encryptors(), utility), utility, bare)


@command.command()
@_defenses(
    "osnip:checkpoint=narrow-key", "osnip:checkpoint=no-diversity", help="An embedding defense. Repeat for more."
)
@_model
@click.option("--token", default=TOKEN, show_default=True, metavar="WORD", help="A word that is one token.")
@_count("--neighbours", 5, "How many of its nearest tokens to show too.")
@_count("--keys", 100, "Keys for each token.", least=4)
@flags_of(Settings, only=("seed", "device", "wire_dtype"))
@_writing
def keys(
    bare: bool, defense: tuple[str, ...], model: str, token: str, neighbours: int, keys: int, **rest: Any
) -> Analysis:
    """A token and its neighbours under many keys (Figure 5)."""
    from ..paper.figures.keys import measure, present

    return present(measure(defense, model, Settings(**given(rest)), token, neighbours, keys), bare)


@command.command()
@_defenses("osnip", help="An embedding defense to draw as points. Repeat it for more.")
@click.option(
    "--attack",
    multiple=True,
    default=["knn", "vocab-match:layer=1"],
    show_default=True,
    metavar=PLUGIN,
    help="An attack, drawn as a curve over the noise. Repeat it for more.",
)
@_model
@click.option(
    "--cosines",
    default=COSINES,
    show_default=True,
    metavar="A+B",
    help="The cosines of the noise, from 0 to 1. No defense, at 1, is always added.",
)
@_count("--limit", 10, "Take a seeded sample of this many prompts.")
@flags_of(Settings, only=(*_SERVING, *_DATA, "public_data", "keys", "key_scope", "batch_size", "force"))
@_writing
def cosine(
    bare: bool, defense: tuple[str, ...], attack: tuple[str, ...], model: str, cosines: str, **rest: Any
) -> Analysis:
    """Attack success against cosine (Figure 6).

    The cells are stored in DIR/records, and reused.
    """
    from ..paper.figures.cosine import measure, present

    folder = Path(click.get_current_context().params["out"]).expanduser()
    return present(measure(defense, attack, cosines, model, out=folder / "records", **given(rest)), bare)


@command.command()
@_defenses("osnip", help="The embedding defense whose ε and δ are tested.")
@_model
@_count("--limit", 32, "Take a seeded sample of this many prompts, and one token from each.")
@_count("--directions", 128, "Random directions for each token.")
@flags_of(Settings, only=(*_SERVING, *_DATA))
@_writing
def nullspace(bare: bool, defense: tuple[str, ...], model: str, directions: int, **rest: Any) -> Analysis:
    """The bound of Theorem 2.5, and the measured coverage rate."""
    from ..paper.figures.nullspace import measure, present

    return present(measure(defense, model, Settings(**given(rest)), directions), bare)
