"""Invented values in the place of names and numbers."""
