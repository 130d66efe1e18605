"""An attack that is set up, with the decoder for its evidence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from .._internal.errors import PluginError
from ..plugins.attack import Access, Attack, AttackContext, Sender, View
from ..plugins.client import Message
from ..registry.calls import blaming, call_batch

if TYPE_CHECKING:
    from ..plugins.evidence import Decoder, Evidence


class Attacker:
    """Turns views into guesses. `who` names the attack in errors."""

    def __init__(
        self,
        attack: Attack,
        access: Access,
        wire: Sender,
        traffic: Callable[[], Iterator[View]],
        public_text: Callable[[], list[str]],
        who: str,
        known: Callable[[], list[Message]] = list,
    ) -> None:
        self.attack, self.who = attack, who
        sources = self.traffic = [traffic]
        """The last is the one to read. The context holds this list and not `self`, as a cycle would hold memory."""
        self.answered: dict[tuple[str, int], tuple[Message, Any]] = {}
        """By prompt and key, what a trial sent and what the attack made of it."""
        self.context = AttackContext(access, wire, lambda: sources[-1](), public_text, known)
        self._decoder: Decoder | None = None

    def answers(self, views: Sequence[View], numbers: Sequence[int]) -> list[Any]:
        """Give the attack's answer for each view, with any evidence decoded. `numbers` name the prompts."""
        answers = list(call_batch(self.who, numbers, self.attack.recover_batch, views))
        if not self.attack.uses_model:  # it gives no evidence, whose module imports torch
            return answers
        from ..plugins.evidence import Evidence

        rows = [row for row, answer in enumerate(answers) if isinstance(answer, Evidence)]
        for row in rows:
            try:
                answers[row].checked(len(self.context.table))
            except ValueError as error:
                raise PluginError(f"{self.who} returned {error}, on prompt {numbers[row]}.") from None
        if rows:
            with blaming(self.who, "in decoding"):
                for row, guesses in zip(rows, self._decode([answers[row] for row in rows]), strict=True):
                    answers[row] = guesses
        return answers

    def _decode(self, evidence: Sequence[Evidence]) -> list[Any]:
        """The prior's weight is chosen on the attacker's own traffic if it has that access, and is 1 otherwise."""
        if self._decoder is None:
            from ..plugins.evidence import Decoder

            decoder = Decoder(self.context)
            if self.context.access == "defense":
                decoder.calibrate(cast("Callable[..., Sequence[Evidence]]", self.attack.recover_batch))
            self._decoder = decoder
        return self._decoder.decode(evidence)


def shares_set_up(one: Attack, other: Attack) -> bool:
    """Tell whether two settings of an attack differ only in options on which its set-up does not depend."""
    first, second = (
        {name: value for name, value in attack.options().items() if name not in attack.recover_options}
        for attack in (one, other)
    )
    return type(one) is type(other) and first == second
