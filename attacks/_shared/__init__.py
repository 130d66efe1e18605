"""Helpers of the built-in attacks."""

GUESSES = 10
"""For each position. No rank beyond it is scored."""
