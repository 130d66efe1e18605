"""Invented values in the place of names and numbers."""

from .defense import Surrogate

__all__ = ["Surrogate"]
