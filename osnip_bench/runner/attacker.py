"""An attack that is set up, with the decoder for its evidence."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from .._internal.errors import PluginError
from ..plugins.attack import Attack, AttackContext, View
from ..plugins.evidence import Decoder, Evidence
from ..registry.calls import blaming, call_batch


class Attacker:
    """Turns views into guesses. `who` names the attack in errors."""

    def __init__(self, attack: Attack, context: AttackContext, who: str) -> None:
        self.attack, self._context, self._who = attack, context, who
        self._decoder: Decoder | None = None

    def answers(self, views: Sequence[View], numbers: Sequence[int]) -> list[Any]:
        """Give the attack's answer for each view, with any evidence decoded. `numbers` name the prompts."""
        answers = list(call_batch(self._who, numbers, self.attack.recover_batch, views))
        rows = [row for row, answer in enumerate(answers) if isinstance(answer, Evidence)]
        for row in rows:
            try:
                answers[row].checked(len(self._context.table))
            except ValueError as error:
                raise PluginError(f"{self._who} returned {error}, on prompt {numbers[row]}.") from None
        if rows:
            with blaming(self._who, "in decoding"):
                for row, guesses in zip(rows, self._decode([answers[row] for row in rows]), strict=True):
                    answers[row] = guesses
        return answers

    def _decode(self, evidence: Sequence[Evidence]) -> list[Any]:
        """The prior's weight is chosen on the attacker's own traffic if it has that access, and is 1 otherwise."""
        if self._decoder is None:
            decoder = Decoder(self._context)
            if self._context.access == "defense":
                decoder.calibrate(cast(Callable[..., Sequence[Evidence]], self.attack.recover_batch))
            self._decoder = decoder
        return self._decoder.decode(evidence)
