"""The base classes of plug-ins, and the types that they are handed."""
