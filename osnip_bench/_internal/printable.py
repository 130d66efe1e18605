"""Text for people: counts with their noun, and users' text that cannot steer a terminal."""

import re

# Control characters, and those that reverse the direction of what follows.
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep: str = "") -> str:
    """Write each character that could steer a terminal as its escape, except those in `keep`."""
    return _STEERING.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def in_bytes(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def percent(rate: float | None) -> str:
    """Write a rate as a whole percentage. One that is near 0 or 100% keeps a decimal, and never rounds to it."""
    if rate is None:
        return "undefined"
    if rate in (0, 1) or not (0 < rate < 0.1 or 0.99 < rate < 1):
        return f"{rate:.0%}"
    return {"0.0%": "under 0.1%", "100.0%": "over 99.9%"}.get(f"{rate:.1%}", f"{rate:.1%}")
