"""The statistics of the swap test: whether an attack singles a secret out far more often than chance."""

from collections.abc import Sequence
from dataclasses import dataclass

STAKE = 0.75
"""The share of the evidence so far that each draw puts at risk."""
LEAST_ODDS, ODDS_FOR_EACH = 3_000_000, 5_000
MOST_DRAWS = 18


def required_odds(secrets: int) -> float:
    """Return the evidence at which chance exposes any of that many secrets in at most one run of 5,000."""
    return max(LEAST_ODDS, ODDS_FOR_EACH * secrets)


@dataclass
class Tally:
    """Gathers the evidence against one secret. A draw sends every candidate once, and the attack names each sender.

    If what is sent does not depend on the value, the true candidate's message is as likely as any other to be among
    those that the attack takes for the true one, however much it favours that candidate. The odds are a fair bet on
    that, so by Ville's inequality they ever reach N with a probability of at most 1/N. Six flawless draws suffice.
    """

    required: float
    odds: float = 1.0
    draws: int = 0
    is_identified: bool = False
    """Whether the first draw picked the secret."""
    decoys_found: float = 0.0
    """The share of the decoys that were picked for their own message, summed over the draws."""

    def add(self, picks: Sequence[int]) -> None:
        """Count one draw. `picks[n]` is the candidate picked for the message of candidate `n`, and 0 is the secret."""
        is_hit = picks[0] == 0
        if not self.draws:
            self.is_identified = is_hit
        if not self.is_exposed:
            self.odds *= 1 - STAKE + (STAKE * len(picks) / picks.count(0) if is_hit else 0)
        self.decoys_found += sum(pick == sender for sender, pick in enumerate(picks) if sender) / len(picks)
        self.draws += 1

    @property
    def is_exposed(self) -> bool:
        return self.odds >= self.required

    @property
    def is_open(self) -> bool:
        """Tell whether more draws are worth their cost."""
        return 1 < self.odds < self.required and self.draws < MOST_DRAWS
