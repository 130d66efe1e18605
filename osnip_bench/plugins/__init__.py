"""The base classes of plug-ins, and how they are named, found and identified."""
