"""The built-in benchmarks. Each registers through an entry point and uses the public API alone."""
