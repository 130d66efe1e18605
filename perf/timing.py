"""Clocks for the scripts in this folder. A speed means something only beside a peer timed in the same run."""

import time
from collections.abc import Callable
from typing import TypeVar

import torch

from osnip_bench._internal.hardware import synchronize

T = TypeVar("T")
CPU = torch.device("cpu")


def best_of(repeats: int, work: Callable[[], T], device: torch.device = CPU) -> tuple[float, T]:
    """The shortest of `repeats` runs in seconds, and the last run's result. Other load only ever adds time."""
    times = []
    for _ in range(repeats):
        synchronize(device)
        start = time.perf_counter()
        result = work()
        synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times), result


def matmul_rate(dtype: torch.dtype, device: torch.device = CPU) -> float:
    """Floating-point operations per second in a large square matrix product."""
    size = 2048 if device.type == "cpu" else 8192
    a, b, out = torch.randn(3, size, size, device=device).to(dtype)
    seconds, _ = best_of(10, lambda: torch.mm(a, b.T, out=out), device)
    return 2 * size**3 / seconds
