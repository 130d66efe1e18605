"""Exact nearest-neighbour search."""

from .index import Index

__all__ = ["Index"]
