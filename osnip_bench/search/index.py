"""Exact search: an engine proposes a shortlist, float64 ranks it, and an error bound proves that none is missing."""

import logging
from functools import partial
from hashlib import sha256
from numbers import Integral

import torch
from torch import Tensor

from .._internal.errors import InputError, suggest
from .._internal.hardware import pick_device
from .._internal.memory import Halving, is_out_of_memory, release
from .bounds import Bounds
from .engine import pick_engine
from .exact import Metric, nearest

METRICS = ("l2", "cosine")
LARGEST = 1e150  # beyond this, squared distances overflow float64
CHUNK = 2**22  # values of queries, or of shortlists, held at once
WIDEN = 8
log = logging.getLogger(__name__)


class Index:
    """The nearest of `rows` [n, d], as a float64 brute force finds them, with ties to the lower id.

    A zero vector has cosine 0 with everything. The index refers to `rows`, so do not change them while it is in use.
    It adds one copy of them in the engine's precision. `device` defaults to that of `rows`. With an `origin`
    [d], it searches `rows - origin` without making that copy.
    """

    def __init__(
        self,
        rows: Tensor,
        metric: Metric = "l2",
        engine: str = "auto",
        device: torch.device | None = None,
        origin: Tensor | None = None,
    ) -> None:
        if metric not in METRICS:
            raise InputError(f"Unknown metric '{metric}'. {suggest(str(metric), METRICS)}")
        self._rows = checked(rows, "rows")
        if not rows.numel():
            raise InputError(f"The rows have shape {list(rows.shape)}. Give at least one row and one column.")
        self._metric, self._origin = metric, origin
        self._halving = Halving("The search")
        device = rows.device if device is None else pick_device(device)
        try:
            self._load(engine, device)
        except (RuntimeError, MemoryError) as error:
            if device.type == "cpu" or not is_out_of_memory(error):
                raise
            release(error)
            log.warning("The search table does not fit on %s. The CPU searches it, with the same answers.", device)
            self._load(engine, torch.device("cpu"))

    @property
    def engine(self) -> str:
        """What runs the search: `int8`, `torch`, `faiss` or `faiss-gpu`."""
        return self._engine.name

    def search(self, queries: Tensor, k: int) -> Tensor:
        """The ids [m, k] of the rows nearest to each of `queries` [m, d], nearest first, on the CPU."""
        n, d = self._rows.shape
        queries = checked(queries, "queries").cpu()
        if queries.shape[1] != d:
            raise InputError(f"The queries have width {queries.shape[1]}. Give them the rows' width, {d}.")
        if isinstance(k, bool) or not isinstance(k, Integral) or not 1 <= k <= n:
            raise InputError(f"k is {k!r}. Give a whole number from 1 to {n}, the number of rows.")
        k = int(k)
        ids = torch.empty(len(queries), k, dtype=torch.long, device="cpu")
        if not len(queries):
            return ids
        firsts = first_occurrences(queries)
        pending = firsts.unique()
        size = self._engine.shortlist_size(k)

        def settle(pending: Tensor, size: int, part: slice) -> Tensor:
            """Fill in that part of the `pending` queries, and return those still in doubt."""
            chunk = pending[part]
            ids[chunk], certain = self._attempt(queries[chunk], k, size)
            return chunk[~certain]

        while len(pending):
            at_once = max(1, CHUNK // max(d, min(size, n)))
            pending = torch.cat(self._halving.map(partial(settle, pending, size), len(pending), at_once))
            size *= WIDEN
        return ids[firsts]

    def _load(self, engine: str, device: torch.device) -> None:
        self._engine = pick_engine(engine, device, self._rows.shape[1])
        self._bounds = Bounds(self._rows, self._metric, self._engine.dtype, self._origin)
        try:
            self._engine.load(self._bounds.encode_rows(self._rows, self._engine.device))
        except RuntimeError as error:
            if self._engine.name != "faiss-gpu":
                raise
            release(error)
            log.warning("FAISS cannot put the search table on %s. torch searches it, with the same answers.", device)
            self._load("torch", device)

    def _attempt(self, queries: Tensor, k: int, size: int) -> tuple[Tensor, Tensor]:
        """The best ids [m, k] of a shortlist of `size`, and whether [m] every other row is proven farther."""
        m, n = len(queries), len(self._rows)
        if size >= n:
            _, ids = nearest(
                queries, self._rows, torch.arange(n, device="cpu").expand(m, n), k, self._metric, self._origin
            )
            return ids, torch.ones(m, dtype=torch.bool, device="cpu")
        scores, shortlist = self._engine.top(self._bounds.encode_queries(queries, self._engine.product_error()), size)
        # FAISS pads with -1 where a score is NaN. The bound is then NaN as well, which proves nothing.
        distances, ids = nearest(queries, self._rows, shortlist.clamp(min=0), k, self._metric, self._origin)
        return ids, distances[:, -1] < self._bounds.least_distance(queries, scores[:, -1])


def checked(vectors: Tensor, name: str) -> Tensor:
    """`vectors` without their gradient, if they are a matrix of finite numbers."""
    if not isinstance(vectors, Tensor):
        raise InputError(f"The {name} are of type {type(vectors).__name__}. Give a torch tensor.")
    if vectors.ndim != 2 or not vectors.is_floating_point():
        raise InputError(
            f"The {name} are {vectors.dtype} of shape {list(vectors.shape)}. "
            "Give floating-point numbers of shape [vectors, width]."
        )
    vectors = vectors.detach()
    # The extremes reveal NaN too, without a mask of the table's size.
    for value in map(float, vectors.aminmax() if vectors.numel() else ()):
        if not abs(value) <= LARGEST:
            raise InputError(f"The {name} contain {value}. Give finite numbers, of magnitude {LARGEST} at most.")
    return vectors


def first_occurrences(vectors: Tensor) -> Tensor:
    """For each of `vectors` [m, d], the place [m] of the first with the same bytes. Cheaper than `unique(dim=0)`."""
    seen: dict[bytes, int] = {}
    rows = vectors.contiguous().view(-1).view(torch.uint8).view(len(vectors), -1).numpy()
    places = [seen.setdefault(sha256(row).digest(), place) for place, row in enumerate(rows)]
    return torch.tensor(places, dtype=torch.long, device="cpu")
