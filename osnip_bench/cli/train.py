"""`osnip-bench train`."""

from typing import Any

import click

from ..printable import printable
from ..training import TrainingSettings, train
from .failures import reporting_failures
from .settings_flags import flags_of, given


@click.command("train")
@click.option("--defense", required=True, metavar="NAME[:option=value,...]", help="`list NAME` shows its options.")
@click.option("--out", required=True, metavar="FILE", help="The checkpoint to write. Its log goes beside it.")
@flags_of(TrainingSettings)
@reporting_failures
def command(defense: str, out: str, **settings: Any) -> None:
    """Train a defense for a model. An interrupted training resumes.

    \b
    osnip-bench train --defense osnip:recipe=paper --model gpt2 --minutes 30 --out encryptors/gpt2.safetensors
    """
    figures = train(defense, out, **given(settings))
    click.echo(f"Wrote {printable(out)}. Measured on validation text:")
    for name, value in figures.items():
        click.echo(f"  {printable(name):14}{value:.4f}")
