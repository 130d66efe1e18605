"""Finds plug-ins by name or file, identifies them, and calls them."""
