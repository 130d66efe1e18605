"""`osnip-bench train`."""

import sys
from typing import Any

import click

from .._internal.errors import InputError
from .._internal.printable import printable
from .._internal.process_group import ProcessGroup
from ..training.train import TrainingSettings, train
from .failures import BAD_INPUT, FAILED, INTERRUPTED, reporting_failures
from .flags import flags_of, given


@click.command("train")
@click.option("--defense", required=True, metavar="NAME[:option=value,...]", help="`list NAME` shows its options.")
@click.option("--out", required=True, metavar="FILE", help="The checkpoint to write. Its log goes beside it.")
@flags_of(TrainingSettings)
@reporting_failures
def command(defense: str, out: str, **settings: Any) -> None:
    """Train a defense for a model. An interrupted training resumes. `accelerate launch` can run it.

    \b
    osnip-bench train --defense osnip:recipe=paper --model gpt2 --minutes 30 --out encryptors/gpt2.safetensors
    """
    if not ProcessGroup.launched().is_main:
        sys.exit(_train_silently(defense, out, given(settings)))
    figures = train(defense, out, **given(settings))
    click.echo(f"Wrote {printable(out)}. Measured on validation text:")
    for name, value in figures.items():
        click.echo(f"  {printable(name):14}{value:.4f}")


def _train_silently(defense: str, out: str, settings: dict[str, Any]) -> int:
    """The exit code. The main process is told of any fault, and reports it."""
    try:
        train(defense, out, **settings)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    return 0
