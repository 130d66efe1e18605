"""A small keyed network turns each embedding nearly orthogonal to itself."""

from .defense import Osnip

__all__ = ["Osnip"]
