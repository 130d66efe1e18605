"""What an engine does, and which one runs."""

import sys
from importlib.util import find_spec
from typing import Protocol

import torch
from torch import Tensor

from .._internal.errors import InputError, suggest
from .._internal.hardware import native_bfloat16
from .faiss_engine import FaissEngine, faiss_reaches
from .int8_engine import EIGHT_BITS, WIDEST, Int8Engine, query_levels
from .torch_engine import TorchEngine

ENGINES = ("auto", "faiss", "int8", "torch")


class Engine(Protocol):
    """Finds the highest inner products with a table, in low precision."""

    name: str
    dtype: torch.dtype
    device: torch.device

    def load(self, table: Tensor) -> None:
        """Take over `table` [n, width], which has the engine's dtype and device."""

    def product_error(self) -> float:
        """The relative error of a product of two numbers, beyond float32's, under the present settings."""

    def shortlist_size(self, k: int) -> int:
        """How many rows settle most searches for the nearest `k`. A coarser product leaves more rows in doubt."""

    def top(self, queries: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """The `size` highest scores [m, size], in falling order, and their ids [m, size], on the CPU."""


def pick_engine(name: str, device: torch.device, width: int) -> Engine:
    """Return the engine of that name, for rows of that `width`.

    On a CPU, `auto` is torch if it multiplies bfloat16, else int8 if it has VNNI. With seven bits, int8 is no faster
    than FAISS, which `auto` takes wherever else it is safe and works.
    """
    if name not in ENGINES:
        raise InputError(f"Unknown search engine '{name}'. {suggest(str(name), ENGINES)}")
    bfloat16 = native_bfloat16(device)
    wanted = name == "auto" and (device.type == "cuda" or not bfloat16)
    levels = query_levels() if width <= WIDEST and (name == "int8" or (wanted and device.type == "cpu")) else None
    if levels and (name == "int8" or levels == EIGHT_BITS):
        return Int8Engine(width, levels)
    if name == "int8":
        raise InputError(
            "The search engine 'int8' needs a processor with AVX2, torch with oneDNN, and rows of at most "
            f"{WIDEST:,} numbers. Choose the engine 'auto', which gives the same answers."
        )
    # On macOS and Windows, FAISS and torch each bring an OpenMP runtime, and loading both can abort the process.
    if wanted and sys.platform == "linux" and find_spec("faiss") and faiss_reaches(device):
        name = "faiss"
    if name == "faiss":
        return FaissEngine(device)
    return TorchEngine(device, torch.bfloat16 if bfloat16 else torch.float32)
