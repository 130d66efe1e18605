"""How far a metric may move between two machines."""

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from ..records.schema import Metric

MOST_BY_FLIPS = 0.05
"""Without this cap, a rate over two secrets could never fail."""


class Tolerance(BaseModel):
    """The largest of the three allowances counts."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    absolute: NonNegativeFloat = 0
    relative: NonNegativeFloat = 0
    """A share of the expected value."""
    flips: NonNegativeFloat = 0
    """How many of the metric's n tokens, words, secrets or prompts may come out differently."""

    def around(self, expected: Metric) -> float:
        size = abs(expected.value or 0)
        by_flips = min(self.flips / max(expected.n, 1), MOST_BY_FLIPS) * (1 if expected.unit == "rate" else size)
        return max(self.absolute, self.relative * size, by_flips)


Tolerances = dict[str, dict[str, Tolerance]]
"""By the model's dtype, and then by metric."""

_TOKENS = Tolerance(absolute=0.002, flips=3)
_FLOAT32 = {
    **dict.fromkeys(("top1", "top5", "top10", "content", "leaked"), _TOKENS),
    # A near tie gives one prompt another continuation or another replaced word, which moves part of its score.
    "agreement": Tolerance(absolute=0.002, flips=0.5),
    "kl": Tolerance(absolute=0.0001, relative=0.005, flips=0.5),
}
_FLOAT32_BY_UNIT = {
    "rate": Tolerance(absolute=0.002, flips=1),
    "number": Tolerance(absolute=0.0001, relative=0.005, flips=0.5),
    "count": Tolerance(),
}


def default_tolerance(dtype: str, name: str, metric: Metric) -> Tolerance:
    tight = _FLOAT32.get(name, _FLOAT32_BY_UNIT[metric.unit])
    if dtype == "float32":
        return tight
    # In 16 bits, each processor rounds the sums inside the model in its own way, and near ties are common.
    return Tolerance(absolute=round(10 * tight.absolute, 6), relative=10 * tight.relative, flips=2 * tight.flips)
