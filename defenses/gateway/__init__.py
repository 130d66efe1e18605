"""A proxy, measured as it is deployed."""
