"""Time the exact search on OSNIP's vectors, against chunked `torch.cdist` and `topk`.

python perf/search.py --data alpaca
"""

import argparse
from functools import partial
from pathlib import Path
from unittest.mock import patch

import torch
from timing import best_of, matmul_rate
from torch import Tensor

from osnip_bench import Model, Protector, load_prompts
from osnip_bench._internal.errors import InputError
from osnip_bench._internal.hardware import dtype_name, native_bfloat16, pick_device
from osnip_bench._internal.settings import default_data_dir
from osnip_bench.search import Index

K = 10


def peer(table: Tensor, queries: Tensor) -> Tensor:
    return torch.cat([torch.cdist(part, table).topk(K, largest=False).indices for part in queries.split(1024)]).cpu()


def ours(table: Tensor, queries: Tensor, engine: str, dtype: torch.dtype) -> Tensor:
    """Building the index counts towards the time."""
    with patch("osnip_bench.search.engine.native_bfloat16", return_value=dtype == torch.bfloat16):
        return Index(table, engine=engine).search(queries, K)


def compare(table: Tensor, queries: Tensor, repeats: int) -> None:
    """Print a line for each engine. `queries` [m, d] are distinct, so that skipping repeats wins nothing."""
    device = table.device
    dtypes = [torch.float32, torch.bfloat16] if native_bfloat16(device) else [torch.float32]
    rates = {dtype: matmul_rate(dtype, device) for dtype in dtypes}
    print(f"{len(queries):,} distinct queries, a table of {len(table):,} x {table.shape[1]}, k={K}, on {device}")
    print("Matrix products:", ", ".join(f"{rate / 1e9:,.0f} GFLOP/s in {dtype_name(d)}" for d, rate in rates.items()))

    truth = peer(table.cpu().double(), queries.cpu().double())
    runs = [("cdist + topk", torch.float32, partial(peer, table, queries))]
    for engine, dtype in [("faiss", torch.float32), *(("torch", dtype) for dtype in dtypes), ("int8", torch.float32)]:
        runs.append((engine, dtype, partial(ours, table, queries, engine, dtype)))

    print(f"{'':22}{'seconds':>9}{'time / peer':>13}{'share of rate':>15}{'lists = float64':>17}")
    times = []
    for name, dtype, run in runs:
        try:
            seconds, ids = best_of(repeats, run, device)
        except InputError as error:
            print(error)
            continue
        times.append(seconds)
        share = 2 * len(queries) * table.numel() / seconds / rates[dtype]
        agreement = (ids == truth).all(1).double().mean()
        print(f"{name:13}{dtype_name(dtype):9}{seconds:9.2f}{seconds / times[0]:13.2f}{share:15.0%}{agreement:17.3%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="builtin", help="the prompts to protect")
    parser.add_argument(
        "--data-dir", type=Path, default=default_data_dir(), help="a folder with local copies of data sets"
    )
    parser.add_argument("--queries", type=int, default=20_000, help="the most vectors to search")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each engine; the fastest counts")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()

    model, device = Model(), pick_device(args.device)
    protect, vectors, count = Protector("osnip", model), [], 0
    for prompt in load_prompts(args.data, data_dir=args.data_dir).prompts:
        vectors.append(protect(prompt.text).float())
        count += len(vectors[-1])
        if count >= args.queries:
            break
    queries = torch.cat(vectors)[: args.queries].cpu().unique(dim=0)
    compare(model.table.detach().to(device, torch.float32), queries.to(device), args.repeats)


if __name__ == "__main__":
    main()
