"""From guesses and per-sample numbers to metrics with intervals."""
