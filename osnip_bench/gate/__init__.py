"""Gates for CI: on drift from a baseline, and on absolute limits. docs/gate.md describes both."""
