"""The kind of attack that is told the prompt but for one secret, and picks that secret out of a few candidates."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from .attack import Access, Attack, Guesses, View


class IdentifyingAttack(Attack):
    """This attack picks a secret out of candidates. It assumes more than others do, so its rate is `identified`."""

    access: ClassVar[Access] = "defense"

    @abstractmethod
    def identify(self, view: View, candidates: Sequence[str]) -> int:
        """Return the index of the candidate that was sent. They differ in one secret, and their order is random.

        Keep nothing between calls: the candidates for one secret spell out the prompt's other secrets.
        The view is empty if the defense deleted the prompt.
        """

    def identify_batch(self, views: Sequence[View], lineups: Sequence[Sequence[str]]) -> Sequence[int]:
        """Pick a candidate for each view, from the lineup in the same place. It must equal `identify` on each.

        An attack that overrides this also takes the swap test, and scores `exposed`. That hands it up to 64 views with
        one lineup, so it should do the work on a lineup once.
        """
        return list(map(self.identify, views, lineups))

    def sample_size(self) -> int | None:
        """Return how many secrets to try, or None for all. Each type gets at least one. Called after `setup`."""
        return None

    def recover(self, view: View) -> Guesses:
        raise NotImplementedError("This attack recovers no text. Call `identify`.")
