"""Helpers of the built-in attacks."""
