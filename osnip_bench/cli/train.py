"""`osnip-bench train`."""

import sys
from pathlib import Path
from typing import Any

import click

from .._internal.errors import InputError
from .._internal.printable import printable
from .._internal.team import Team
from ..training.train import TrainingSettings, train
from .failures import BAD_INPUT, FAILED, INTERRUPTED, reporting_failures
from .flags import flags_of, given


@reporting_failures
def _strip(file: str) -> None:
    from ..training.checkpoint import Checkpoint, hashes_path

    if Checkpoint.strip(file):
        kept = hashes_path(Path(file).expanduser().resolve())
        click.echo(f"Moved the hashes of your prompts from {printable(file)} to {printable(str(kept))}.")
    else:
        click.echo(f"{printable(file)} holds no hash of a private prompt, and is unchanged.")


def _strip_and_exit(context: click.Context, _: click.Parameter, file: str | None) -> None:
    if file is not None:
        _strip(debug=False, file=file)
        context.exit()


@click.command("train")
@click.option("--defense", required=True, metavar="NAME[:option=value,...]", help="`list NAME` shows its options.")
@click.option("--out", required=True, metavar="FILE", help="The checkpoint to write. Its log goes beside it.")
@click.option(
    "--strip",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_strip_and_exit,
    help="Train nothing, and move the hashes of your prompts out of an earlier release's checkpoint.",
)
@flags_of(TrainingSettings)
@reporting_failures
def command(defense: str, out: str, **settings: Any) -> None:
    """Train a defense for a model. An interrupted training resumes. `accelerate launch` can run it.

    \b
    osnip-bench train --defense osnip:recipe=paper --model gpt2 --minutes 30 --out encryptors/gpt2.safetensors
    """
    if not Team.launched().is_main:
        sys.exit(_train_silently(defense, out, given(settings)))
    figures = train(defense, out, **given(settings))
    click.echo(f"Wrote {printable(out)}. Measured on validation text:")
    for name, value in figures.items():
        click.echo(f"  {printable(name):16}{value:.4f}")


def _train_silently(defense: str, out: str, settings: dict[str, Any]) -> int:
    """The exit code. The main process is told of any fault, and reports it."""
    try:
        train(defense, out, **settings)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    return 0
