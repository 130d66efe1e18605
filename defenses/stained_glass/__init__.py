"""A small transformer shifts each embedding and adds noise to it."""

from .defense import StainedGlass

__all__ = ["StainedGlass"]
