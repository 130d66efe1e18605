"""The user's gateway as a defense, measured as it is deployed."""

from .defense import Gateway

__all__ = ["Gateway"]
