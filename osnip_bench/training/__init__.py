"""Training a defense."""
