"""Gates for CI: `check` holds results to a baseline, and `update` writes one. docs/gate.md describes both."""

from .checking import check
from .updating import update

__all__ = ["check", "update"]
