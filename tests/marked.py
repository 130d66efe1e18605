"""A file of prompts with enough marked secrets to serve as candidates."""

import json

from osnip_bench.testing.tiny import WORDS


def write_secrets(folder, count=24, reverse=False):
    """Each prompt ends in an account number of six digits, so that lengths tell little."""
    rows = []
    for number in range(count):
        text = f"{' '.join(WORDS[number : number + 5])} {100_000 + number * 7_919 * 13 % 900_000}"
        rows.append(
            json.dumps({"text": text, "secrets": [{"start": len(text) - 6, "end": len(text), "type": "account"}]})
        )
    path = folder / f"secrets-{count}{'-reversed' * reverse}.jsonl"
    path.write_text("\n".join(rows[::-1] if reverse else rows))
    return path
