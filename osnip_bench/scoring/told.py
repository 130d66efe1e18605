"""Which of a prompt's secrets a text gives away, for scorers that build on the rate `secret`."""

from ..data.prompts import Prompt
from ..data.words import STOP_WORDS
from .secrets import WHOLE, shares_out


def secrets_out(prompt: Prompt, text: str) -> list[bool]:
    """Tell for each of the prompt's secrets whether `text` holds it, as the rate `secret` judges it."""
    return [share >= WHOLE for share in shares_out(prompt, text, STOP_WORDS)]
