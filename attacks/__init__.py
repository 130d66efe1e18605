"""The built-in attacks. Each registers through an entry point and uses the public API alone."""
