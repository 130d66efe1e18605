"""The kind of attack that is told the prompt but for one secret, and picks that secret out of a few candidates."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from .attack import Access, Attack, Guesses, View


class IdentifyingAttack(Attack):
    """It assumes more than other attacks do, so it has a rate of its own, `identified`, and no other."""

    access: ClassVar[Access] = "defense"

    @abstractmethod
    def identify(self, view: View, candidates: Sequence[str]) -> int:
        """The index of the prompt that was sent. The candidates differ in one secret, and their order is random.

        Keep nothing between calls: the candidates for one secret spell out the prompt's other secrets.
        The view is empty if the defense deleted the prompt.
        """

    def sample_size(self) -> int | None:
        """The most secrets to try, or None for all. The harness draws them. Called after `setup`."""
        return None

    def recover(self, view: View) -> Guesses:
        raise NotImplementedError("This attack recovers no text. Call `identify`.")
