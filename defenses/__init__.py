"""The built-in defenses. Each registers through an entry point and uses the public API alone."""
