"""Time the scoring of the ten closed-ended tasks, and of 5-shot MMLU, against lm-eval's HFLM on the same requests.

python perf/closed.py --data-dir mirror
"""

import argparse
import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

from lm_eval.models.huggingface import HFLM
from timing import best_of

from osnip_bench import BenchmarkContext, Client, Model
from osnip_bench._internal.settings import DEFAULT_MODEL, Settings, default_data_dir
from osnip_bench.benchmarks._tasks import Document, TaskBenchmark
from osnip_bench.benchmarks.closed import Closed, Mmlu
from osnip_bench.data.corpora import seeded_sample
from osnip_bench.defenses.none import NoDefense
from osnip_bench.plugins.base import attach
from osnip_bench.registry.loading import label
from osnip_bench.serving.client import DefendedClient
from osnip_bench.serving.wires import connect

TEN_TARGET, MMLU_TARGET = 1.2, 3.0

Work = list[tuple[TaskBenchmark, list[Document]]]
Responses = list[tuple[float, bool]]


def ours(client: Client, work: Work) -> Responses:
    """Task by task, in the batches that a run makes."""
    responses: Responses = []
    for benchmark, documents in work:
        for start in range(0, len(documents), benchmark.batch_size):
            batch = documents[start : start + benchmark.batch_size]
            for scores in client.score([question for document in batch for question in document.questions]):
                responses += zip(scores.log_likelihoods, scores.greedy, strict=True)
    return responses


def theirs(peer: HFLM, work: Work) -> Responses:
    """All requests in one call, as lm-eval's evaluator makes it."""
    requests = [request for _, documents in work for document in documents for request in document.requests]
    return peer.loglikelihood(requests, disable_tqdm=True)


def print_agreement(work: Work, *sides: Responses) -> None:
    streams = [iter(side) for side in sides]
    for benchmark, documents in work:
        metric, gap, right = next(iter(benchmark.metrics())), 0.0, [0.0, 0.0]
        for document in documents:
            both = [[next(stream) for _ in document.requests] for stream in streams]
            gap = max(gap, *(abs(a - b) for (a, _), (b, _) in zip(*both, strict=True)))
            right = [total + benchmark.mark(document, side)[metric] for total, side in zip(right, both, strict=True)]
        accuracies = " and ".join(f"{total / len(documents):.3f}" for total in right)
        print(f"  {label(benchmark):14} largest difference {gap:.1e}, {metric} {accuracies} (ours and HFLM's)")


def compare(title: str, target: float, work: Work, client: Client, peers: dict[int, HFLM], repeats: int) -> bool:
    print(title, flush=True)
    device = client.model.device
    seconds, responses = best_of(repeats, partial(ours, client, work), device)
    timed = {size: best_of(repeats, partial(theirs, peer, work), device) for size, peer in peers.items()}
    peer_seconds, peer_responses = min(timed.values(), key=lambda result: result[0])
    print_agreement(work, responses, peer_responses)
    print("  HFLM by batch size: " + ", ".join(f"{size}: {taken:.2f} s" for size, (taken, _) in timed.items()))
    print(f"  ours: {seconds:.2f} s, {peer_seconds / seconds:.2f} times faster than its best (target {target})")
    return peer_seconds / seconds >= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data-dir", type=Path, default=default_data_dir(), help="a folder with local copies of data sets"
    )
    parser.add_argument("--limit", type=int, default=4, help="questions for each of the ten tasks")
    parser.add_argument("--subjects", type=int, default=2, help="subjects of 5-shot MMLU")
    parser.add_argument("--per-subject", type=int, help="questions for each of them; twice --limit by default")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 4, 16], help="HFLM's; the fastest counts")
    parser.add_argument("--repeats", type=int, default=1, help="runs of each side; the fastest counts")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    model = Model(args.model, args.device, args.dtype)
    client = DefendedClient(connect(NoDefense(), model))
    # The peer loads the weights for itself, so that nothing that the harness does to a network helps or slows it.
    loaded = HFLM(str(model.files.folder), device=str(model.device), dtype=model.dtype)
    peers = {size: HFLM(loaded.model, tokenizer=loaded.tokenizer, batch_size=size) for size in args.batch_sizes}

    def drawn(benchmark: TaskBenchmark, samples: list[Any], count: int) -> list[Document]:
        return [benchmark.document(sample) for sample in seeded_sample(samples, count, 0, lambda sample: sample)]

    *ten, mmlu = benchmarks = [*Closed().expand(), Mmlu(shots=5)]
    for benchmark in benchmarks:
        attach(benchmark, BenchmarkContext(model, Settings(data_dir=args.data_dir), list))
    work = [(benchmark, drawn(benchmark, benchmark.samples(), args.limit)) for benchmark in ten]
    subjects, each = seeded_sample(list(mmlu.tasks), args.subjects, 0), args.per_subject or 2 * args.limit
    samples = mmlu.samples()
    questions = [d for name in subjects for d in drawn(mmlu, [s for s in samples if s["task"] == name], each)]

    warm_up = [(work[0][0], work[0][1][:1])]  # the first pass pages the weights in
    ours(client, warm_up)
    theirs(loaded, warm_up)
    print(f"{model.name}, {model.dtype}, {model.device}")
    cases = [
        (f"The ten tasks, {args.limit} questions each", TEN_TARGET, work),
        (
            f"5-shot MMLU, {len(questions)} questions: up to {each} each of {', '.join(subjects)}",
            MMLU_TARGET,
            [(mmlu, questions)],
        ),
    ]
    met = [compare(*case, client, peers, args.repeats) for case in cases]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
