"""Time dp-mlm and dp-prompt against their models' own forward passes on the same inputs, in CPU seconds.

python perf/rewriters.py [--limit N]

The peer runs transformers' own model in batches, and draws nothing. For dp-mlm it reads each sentence's masked copies.
For dp-prompt it reads the inputs, and then the paraphrases that were drawn, one token at a time.
"""

import argparse
import sys
import time
from collections.abc import Callable
from itertools import groupby
from typing import TypeVar

import torch

from osnip_bench import Context, Key, Model, load_prompts
from osnip_bench.defenses._shared.clipped_sampling import padded
from osnip_bench.defenses.dp_mlm import DpMlm
from osnip_bench.defenses.dp_prompt import DpPrompt

T = TypeVar("T")
TARGET = 3
CPU = torch.device("cpu")


def timed(work: Callable[[], T]) -> tuple[float, T]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def time_dp_mlm(texts: list[str], keys: list[Key]) -> tuple[float, float]:
    defense = DpMlm()
    defense.setup(Context(Model(device="cpu")))
    defense.rewrite("Weights page in.", Key.derive(0))
    network = defense.roberta.network
    copies = [masked.ids for text in texts for *_, masked in defense.inputs(text)]

    def passes() -> None:
        for _, batch in groupby(copies, lambda ids: ids[: ids.index(network.config.eos_token_id)]):
            ids, is_real = padded(list(batch), network.config.pad_token_id, CPU)
            network(input_ids=ids, attention_mask=is_real)

    return timed(lambda: defense.rewrite_batch(texts, keys))[0], timed(passes)[0]


def time_dp_prompt(texts: list[str], keys: list[Key]) -> tuple[float, float]:
    defense = DpPrompt()
    defense.setup(Context(Model(device="cpu")))
    defense.rewrite("Weights page in.", Key.derive(0))
    t5 = defense.t5
    seconds, parts = timed(lambda: defense.paraphrase(texts, keys))
    windows = [window for of_text in parts for window in of_text]

    def passes() -> None:
        ids, is_real = padded([window.source for window in windows], t5.opening, CPU)
        states, cache = t5.network.encoder(input_ids=ids, attention_mask=is_real).last_hidden_state, None
        written, _ = padded([[t5.opening, *window.written[:-1]] for window in windows], t5.opening, CPU)
        for column in written.T:
            _, cache = t5.step(states, is_real, column[:, None].tolist(), cache)

    return seconds, timed(passes)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, default=16, help="how many of the built-in prompts")
    texts = [prompt.text for prompt in load_prompts("builtin").prompts[: parser.parse_args().limit]]
    ratios = []
    print(f"{len(texts)} prompts, in CPU seconds (target: {TARGET} times at most)")
    for name, measure in (("dp-mlm", time_dp_mlm), ("dp-prompt", time_dp_prompt)):
        ours, peer = measure(texts, [Key.derive(0, content=text) for text in texts])
        ratios.append(ours / peer)
        print(f"{name:10} {ours:7.2f} s, its model's passes {peer:7.2f} s: {ours / peer:.2f} times", flush=True)
    sys.exit(max(ratios) > TARGET)


if __name__ == "__main__":
    main()
