"""An attack that is set up, with the decoder for its evidence, and what it gains from a prompt's copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from .._internal.errors import PluginError
from ..data.prompts import Prompt
from ..plugins.attack import Access, Attack, AttackContext, Recovery, Sender, View
from ..plugins.client import Message
from ..registry.calls import blaming, call_batch
from ..scoring.recovery import read_guesses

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
        self.answered: dict[tuple[Prompt, int], tuple[Message, Any]] = {}
        """By prompt and key, what a trial sent and what the attack made of it."""
        self.context = AttackContext(access, wire, lambda: sources[-1](), public_text, known)
        self._decoder: Decoder | None = None

    def answers(self, views: Sequence[View], numbers: Sequence[int]) -> list[Any]:
        """Give the attack's answer for each view, with any evidence decoded. `numbers` name the prompts.

        Unless the attack reads a prompt's later copies itself, its evidence is summed over them, and one that gives
        guesses is also shown the mean of their vectors.
        """
        if not self.attack.uses_model:  # it gives no evidence, whose module imports torch
            return self._asked(views, numbers)
        from ..plugins.evidence import Evidence
        from .copies import is_unread, watched

        shown = list(map(watched, views))
        answers = self._asked(shown, numbers)
        repeated = [row for row, view in enumerate(shown) if is_unread(view)]
        guessed = [row for row in repeated if not isinstance(answers[row], Evidence)]
        for row in repeated:
            if isinstance(answers[row], Evidence):
                answers[row] = self._summed(answers[row], views[row], numbers[row])
        answers = self._decoded(answers, numbers)
        for row, answer in self._of_means(guessed, views, numbers, answers).items():
            answers[row] = answer
        return answers

    def _asked(self, views: Sequence[View], numbers: Sequence[int]) -> list[Any]:
        return list(call_batch(self.who, numbers, self.attack.recover_batch, views))

    def _checked(self, evidence: Evidence, number: int) -> Evidence:
        try:
            return evidence.checked(len(self.context.table))
        except ValueError as error:
            raise PluginError(f"{self.who} returned {error}, on prompt {number}.") from None

    def _summed(self, first: Evidence, view: View, number: int) -> Evidence:
        from ..plugins.evidence import Evidence
        from .copies import summed

        later = [
            answer for answer in self._asked(view.later, [number] * len(view.later)) if isinstance(answer, Evidence)
        ]
        return summed([self._checked(evidence, number) for evidence in (first, *later)], len(self.context.table))

    def _of_means(
        self, rows: Sequence[int], views: Sequence[View], numbers: Sequence[int], answers: Sequence[Any]
    ) -> dict[int, Any]:
        """Give the answers to the mean vectors of those rows, but for any that averaging spoilt."""
        from .copies import averaged, spoilt

        def ask(shown: Mapping[int, View]) -> dict[int, Any]:
            named = [numbers[row] for row in shown]
            found = self._decoded(self._asked(list(shown.values()), named), named) if shown else []
            return dict(zip(shown, found, strict=True))

        def tokens(answer: Any, row: int) -> list[int]:
            return self._tokens(answer, len(views[row]), numbers[row])

        tokenizer = self.context.tokenizer
        found = ask({row: mean for row in rows if (mean := averaged(views[row])) is not None})
        guessed = {row: (tokens(answer, row), tokens(answers[row], row)) for row, answer in found.items()}
        seconds = ask({row: views[row].later[0] for row, (of_mean, of_first) in guessed.items() if of_mean != of_first})
        lost = {row for row, second in seconds.items() if spoilt(*guessed[row], tokens(second, row), tokenizer)}
        return {row: answer for row, answer in found.items() if row not in lost}

    def _tokens(self, answer: Any, positions: int, number: int) -> list[int]:
        """List an answer's first guesses."""
        guesses, tokenizer = answer.guesses if isinstance(answer, Recovery) else answer, self.context.tokenizer
        try:
            found = read_guesses(guesses, positions, tokenizer)
        except ValueError as error:
            raise PluginError(f"{self.who} returned {error}, on prompt {number}.") from None
        return tokenizer.encode(found.text) if found.ranked is None else [row[0] for row in found.ranked]

    def _decoded(self, answers: list[Any], numbers: Sequence[int]) -> list[Any]:
        from ..plugins.evidence import Evidence

        rows = [row for row, answer in enumerate(answers) if isinstance(answer, Evidence)]
        for row in rows:
            self._checked(answers[row], numbers[row])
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
