"""A claim of the OSNIP paper beside a measurement, and the one rule that judges it."""

import math
from dataclasses import dataclass

from osnip_bench.records.schema import Estimate

HELD, FAILED, UNTESTED = "held", "failed", "could not be tested here"
RULE = (
    "A claim **held** if our whole 95% interval lies within what the paper reports for its models, and **failed** if "
    "all of it lies outside. Where the paper gives 0%, 100% or “near zero”, 5 points are allowed. Where it gives no "
    "number, the row states the test. A verdict is about our reconstruction on this model, and not about the authors' "
    "weights."
)


@dataclass(frozen=True)
class Claim:
    text: str
    source: str
    reported: str
    measured: str
    sample: str
    verdict: str
    cause: str = "No cause is known."
    """Why it failed, if it did."""


def within(estimate: Estimate, low: float = -math.inf, high: float = math.inf) -> str:
    if estimate.low is None or estimate.high is None:
        return f"{UNTESTED}: nothing was measured"
    if low <= estimate.low and estimate.high <= high:
        return HELD
    return FAILED if estimate.high < low or estimate.low > high else f"{UNTESTED}: the interval is too wide"


def all_of(verdicts: list[str]) -> str:
    return FAILED if FAILED in verdicts else next((verdict for verdict in verdicts if verdict != HELD), HELD)
