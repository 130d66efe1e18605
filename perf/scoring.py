"""Scoring against the latest release's, and against itself on a tenth of the prompts.

python perf/scoring.py
"""

import json
import random
import sys
import time

from release import run_in_release

PROMPTS = 20_000


def measure(count: int) -> dict[str, float]:
    """CPU seconds to score a cell and to sum it up, when the attack recovers all, half or none of the tokens."""
    import torch

    import osnip_bench as ob
    from osnip_bench.records.schema import Sample
    from osnip_bench.scoring.exposure import exposure
    from osnip_bench.scoring.intervals import summarize
    from osnip_bench.scoring.recovery import RATES, Truth, read_guesses, score

    model, prompts, draw, seconds = ob.Model(), ob.load_prompts().prompts, random.Random(0), {}
    messages = [
        ob.Message(tokens, model.embed(tokens.ids))
        for tokens in model.tokenizer.split_all([each.text for each in prompts])
    ]
    for name, share in (("all", 1), ("half", 0.5), ("none", 0)):
        guesses = [
            torch.tensor(
                [
                    [token if draw.random() < share else draw.randrange(len(model.table))] * 10
                    for token in message.tokens.ids
                ]
            )
            for message in messages
        ]
        started, samples = time.process_time(), []
        for index in range(count):
            prompt, message, guess = (column[index % len(prompts)] for column in (prompts, messages, guesses))
            truth = Truth(prompt, message, ob.STOP_WORDS)
            values = score(truth, read_guesses(guess, len(guess), model.tokenizer)) | exposure(
                truth, message.embeddings
            )
            samples.append(Sample(index=index, group=index, values=values))
        summarize(samples, dict.fromkeys(RATES, ob.Measure()))
        seconds[name] = time.process_time() - started
    return seconds


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(int(sys.argv[1]))))
    else:
        released, few, many = (
            json.loads(run_in_release(__file__, str(PROMPTS))),
            measure(PROMPTS // 10),
            measure(PROMPTS),
        )
        for name, seconds in many.items():
            print(
                f"{name:5} recovered: {seconds:.1f} s for {PROMPTS:,} prompts, {seconds / released[name]:.2f} times "
                f"the release's, and {seconds / few[name] / 10:.2f} times as long for each as among {PROMPTS // 10:,}"
            )
