"""Writes a new plug-in as a package of its own."""
