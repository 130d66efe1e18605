"""Helpers of the built-in benchmarks."""
