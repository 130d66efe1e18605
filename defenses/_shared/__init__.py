"""Helpers of the built-in defenses."""
