"""The attack on a text defense that needs no model."""

from osnip_bench import View

from .decipher.blind import Decode


class Read(Decode):
    """Read the text as it arrived, and also after undoing public encodings such as base64 or ROT13.

    The server has each reading, so a decoding that spoils some words hides none of them.
    """

    result_version = 2

    def recover(self, view: View) -> tuple[str, ...]:
        return tuple(dict.fromkeys([view.text, *self.decodings(view.text)])) if view.text else ("",)

    def work(self) -> float:
        return 0.5
