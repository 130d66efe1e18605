"""Tables as plain data, computed from records."""
