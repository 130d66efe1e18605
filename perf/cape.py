"""Time Cape against the same algorithm with one full pass of BERT for each masked position.

python perf/cape.py --data alpaca
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from timing import best_of
from torch import Tensor

from osnip_bench import Context, Edit, Key, Model, load_prompts
from osnip_bench._internal.settings import default_data_dir
from osnip_bench.defenses.cape import Cape, MaskedModel

TARGET = 1.5


def full_passes(
    bert: MaskedModel, ids: Sequence[int], positions: Sequence[int], window: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """The peer of `MaskedModel.scores`. It keeps the fast distances, so that only batching and pruning count."""
    for position in positions:
        copy = bert.masked_copy(ids, position, window)
        logits = bert.network(torch.tensor([copy], device=bert.device)).logits[0, copy.index(bert._mask)]
        yield logits[bert._columns].cpu(), bert._distances([ids[position]])[0].cpu()


def rewrite_all(cape: Cape, texts: list[str]) -> list[list[Edit]]:
    edits = []
    for text in texts:
        cape.bert.final_states.cache_clear()
        edits.append(cape.rewrite(text, Key.derive(0, content=text)))
    return edits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin", help="the prompts to rewrite")
    parser.add_argument(
        "--data-dir", type=Path, default=default_data_dir(), help="a folder with local copies of data sets"
    )
    parser.add_argument("--limit", type=int, default=20, help="how many prompts")
    parser.add_argument("--context", type=int, default=512, help="the most tokens read for one mask")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side; the fastest counts")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    texts = [prompt.text for prompt in load_prompts(args.data, data_dir=args.data_dir).prompts[: args.limit]]
    cape, context = Cape(context=args.context), Context(Model(device=args.device))
    cape.setup(context)
    rewrite_all(cape, texts[:1])  # the first pass pages the weights in
    work = partial(rewrite_all, cape, texts)
    seconds, edits = best_of(args.repeats, work, context.device)
    with patch.object(MaskedModel, "scores", full_passes):
        peer_seconds, peer_edits = best_of(args.repeats, work, context.device)

    tokens = sum(map(len, cape.bert.tokenizer.split_all(texts)))
    equal = sum(ours == theirs for ours, theirs in zip(edits, peer_edits, strict=True))
    print(f"{len(texts)} prompts, {tokens:,} tokens, on {context.device}; {equal} are rewritten alike by both sides")
    print(f"one pass for each mask {peer_seconds:8.2f} s\nCape                   {seconds:8.2f} s")
    print(f"{peer_seconds / seconds:.2f} times as fast (target: {TARGET})")
    sys.exit(peer_seconds / seconds < TARGET)


if __name__ == "__main__":
    main()
