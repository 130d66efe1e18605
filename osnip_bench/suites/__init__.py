"""Suites: several runs, and the trainings that they need, in one YAML file."""
