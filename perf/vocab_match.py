"""Time vocab-match's two searches against their peers, and count how often they agree.

python perf/vocab_match.py exact
python perf/vocab_match.py fast --layer 5
python perf/vocab_match.py agreement --positions 1:100 5:100 15:10
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from timing import best_of, matmul_rate

from osnip_bench import Model, Record, Recovery, View, run
from osnip_bench._internal.settings import DEFAULT_MODEL, default_data_dir
from osnip_bench.attacks._shared.matching import Matcher, Shortlist
from osnip_bench.attacks._shared.states import Prefixes
from osnip_bench.attacks.vocab_match import VocabMatch

EXACT_TARGET, FAST_TARGET, AGREEMENT_TARGET = 50, 200, 0.95
PREFIX = 16
TEXT = "Please write a short letter to my doctor about the pain in my knee, which began last week after a long walk."


def attacked(model: Model, args: argparse.Namespace, defense: str, attack: VocabMatch, prompts: int) -> Record:
    settings: dict[str, Any] = {"data": args.data, "data_dir": args.data_dir, "limit": prompts, "keys": 1, "out": None}
    record = run(defense, attack, model=model, progress=False, **settings)[-1]
    if not record.samples:
        sys.exit(f"{defense}: {record.status}: {record.reason}")
    return record


@torch.no_grad()
def exact(model: Model, args: argparse.Namespace) -> bool:
    network, device, on_cpu = model.network, model.device, model.device.type == "cpu"
    embed, opening = network.hf.get_input_embeddings(), model.tokenizer.encode(TEXT)[:PREFIX]
    ids = torch.arange(len(model.table), device=device)[: args.slice or (4096 if on_cpu else None)]
    few = ids[: 32 if on_cpu else 4096]
    sequences = torch.cat([torch.tensor(opening, device=device).expand(len(few), -1), few[:, None]], dim=1)
    target = network.states(embed(sequences[-1:]), args.layer)[:, -1].float()

    def full_passes() -> torch.Tensor:
        """Every block, but not the output layer, which no attacker would run."""
        layers = [args.layer, model.layers]
        states = [network.states_at(embed(batch), layers)[0][:, -1] for batch in sequences.split(1024)]
        return (torch.cat(states).float() - target).abs().sum(-1)

    prefix, rows = Prefixes(network, args.layer, opening), torch.zeros(1, dtype=torch.long, device=device)
    seconds, ours = best_of(args.repeats, lambda: prefix.distances(rows, ids[None], target)[0], device)
    peer_seconds, theirs = best_of(args.repeats, full_passes, device)
    seconds, peer_seconds = seconds / len(ids), peer_seconds / len(few)
    weights = sum(p.numel() for p in network.blocks[: args.layer].parameters() if p.ndim == 2)
    rate, peak = 2 * weights / seconds, matmul_rate(model.dtype, device)
    gap = float((ours[: len(few)] - theirs).abs().max() / theirs.mean())
    print(f"layer {args.layer}, {len(opening)} tokens of prefix; distances differ by {gap:.1e} of their mean at most")
    print(f"whole model  {peer_seconds * len(model.table):10.3f} s for a position (timed on {len(few):,} candidates)")
    print(f"exact search {seconds * len(model.table):10.3f} s for a position (timed on {len(ids):,} candidates)")
    print(f"{peer_seconds / seconds:.0f} times as fast (target: {EXACT_TARGET})")
    print(f"{rate / 1e9:,.0f} of {peak / 1e9:,.0f} GFLOP/s: {rate / peak:.0%} of the matrix-product rate (aim: 70%)")
    return peer_seconds / seconds >= EXACT_TARGET


def fast(model: Model, args: argparse.Namespace) -> bool:
    batches: list[tuple[VocabMatch, Sequence[View]]] = []

    def watch(attack: VocabMatch, views: Sequence[View]) -> list[Recovery]:
        batches.append((attack, views))
        return [Recovery([0] * len(view)) for view in views]

    with patch.object(VocabMatch, "recover_batch", watch):
        attacked(model, args, args.defense, VocabMatch(layer=args.layer), args.limit)
    attack, device = batches[-1][0], model.device
    defended = [views for each, views in batches if each is attack]  # not the control's
    shortlist = attack.matcher.shortlist
    assert isinstance(shortlist, Shortlist)
    with tempfile.TemporaryDirectory() as empty, patch.dict(os.environ, OSNIP_BENCH_CACHE=empty):
        build, _ = best_of(1, lambda: (shortlist.openings, shortlist.indexes, shortlist.by_frequency), device)
    seconds, _ = best_of(args.repeats, lambda: [attack.recover_batch(views) for views in defended], device)
    tokens = sum(len(view) for views in defended for view in views)

    scanner = Matcher(attack.context, args.layer, None)
    piece = defended[0][0].embeddings[: args.scans or (2 if device.type == "cpu" else 16)]
    peer_seconds, _ = best_of(1 if device.type == "cpu" else 3, lambda: scanner.match([piece], [[]], 0), device)
    ratio = (peer_seconds / len(piece)) / (seconds / tokens)
    print(f"layer {args.layer} under {args.defense}; the tables take {build:.1f} s to build, once")
    print(f"exact search {1e3 * peer_seconds / len(piece):10.3f} ms for a token (timed on {len(piece)})")
    print(f"fast search  {1e3 * seconds / tokens:10.3f} ms for a token (timed on {tokens:,})")
    print(f"{ratio:.0f} times as fast (target: {FAST_TARGET}, aim: 1,000)")
    return ratio >= FAST_TARGET


def agreement(model: Model, args: argparse.Namespace) -> bool:
    shares = []
    for layer, positions in (map(int, pair.split(":")) for pair in args.positions):
        each = min(args.per_prompt, positions)
        for defense in args.defenses:
            record = attacked(model, args, defense, VocabMatch(layer=layer, audit=each), -(-positions // each))
            pairs = [sample.values.get("audit", (0, 0)) for sample in record.samples]
            agreed, checked = (int(sum(column)) for column in zip(*pairs, strict=True))
            shares.append(agreed / checked if checked else 0)
            recovered = f"{record.value('top1'):.1%} of tokens recovered"
            print(f"layer {layer:2} {defense:20} {agreed} of {checked} positions agree; {recovered}", flush=True)
    print(f"lowest share: {min(shares):.1%} (target: {AGREEMENT_TARGET:.0%}, aim: 99.5%)")
    return min(shares) >= AGREEMENT_TARGET


def main() -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--model", default=DEFAULT_MODEL)
    shared.add_argument("--device", default="auto")
    shared.add_argument("--dtype", default="float32")
    shared.add_argument("--data", default="builtin", help="the prompts to attack")
    shared.add_argument(
        "--data-dir", type=Path, default=default_data_dir(), help="a folder with local copies of data sets"
    )
    timed = argparse.ArgumentParser(add_help=False, parents=[shared])
    timed.add_argument("--layer", type=int, default=5)
    timed.add_argument("--repeats", type=int, default=3, help="runs of each side; the fastest counts")

    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    command = commands.add_parser("exact", parents=[timed], help="exact search against passes of the whole model")
    command.add_argument("--slice", type=int, help="candidates to time: 4,096 on a CPU, else the whole vocabulary")
    command = commands.add_parser("fast", parents=[timed], help="fast search against exact search")
    command.add_argument("--defense", default="osnip")
    command.add_argument("--limit", type=int, default=64, help="how many prompts")
    command.add_argument("--scans", type=int, help="positions of exact search to time: 2 on a CPU, else 16")
    command = commands.add_parser("agreement", parents=[shared], help="how often both pick the same token")
    command.add_argument("--defenses", nargs="+", default=["osnip", "gaussian"])
    command.add_argument("--positions", nargs="+", default=["1:100", "5:100", "15:10"], metavar="LAYER:COUNT")
    command.add_argument("--per-prompt", type=int, default=2, help="positions checked in each prompt")
    args = parser.parse_args()

    model = Model(args.model, args.device, args.dtype)
    print(f"{model.name} in {model.dtype} on {model.device}", flush=True)
    sys.exit(not {"exact": exact, "fast": fast, "agreement": agreement}[args.command](model, args))


if __name__ == "__main__":
    main()
