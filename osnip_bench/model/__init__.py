"""Loading and running language models."""
