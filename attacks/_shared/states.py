"""Hidden states of many candidate tokens after a shared prefix, and cached tables of them for the whole vocabulary."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from osnip_bench import AttackContext, Index, Model, Network, NotApplicable, cached_tensors
from osnip_bench._unstable import progress_bar

CHUNK = 128
"""Candidates in one sequence. Attention costs the square of it, and at this size a twentieth of a small block."""
CPU_VALUES, GPU_VALUES = 2**20, 2**24
"""Tokens times width in one pass: few enough for a processor's cache, and enough to fill a GPU."""


def tokens_at_once(network: Network) -> int:
    values = CPU_VALUES if network.device.type == "cpu" else GPU_VALUES
    return max(CHUNK, values // network.config.hidden_size)


def finite(values: Tensor, network: Network) -> Tensor:
    """An overflow would rank tokens at random, which looks like privacy."""
    if not values.isfinite().all():
        raise FloatingPointError(f"the states of {network.name} are not finite in {network.dtype}")
    return values


def l1(states: Tensor, targets: Tensor) -> Tensor:
    return (states.float() - targets).abs_().sum(-1)


class Prefixes:
    """`count` prefixes of one length, each starting as `opening`, run no further than block `layer`.

    Candidates follow a prefix as one sequence, all at the same position, under a mask that shows each the prefix and
    itself. Tensors of ids and rows are on the network's device.
    """

    def __init__(self, network: Network, layer: int, opening: Sequence[int], count: int = 1) -> None:
        self.network, self.layer, self.length = network, layer, 0
        self.embed = network.hf.get_input_embeddings()
        self._stored: dict[int, tuple[Tensor, Tensor]] = {}
        for token in opening:
            self.extend(torch.full((count,), token, device=network.device))

    def extend(self, ids: Tensor) -> None:
        """Append `ids` [n] to the first n prefixes, and drop the others."""
        self._run(self.embed(ids[:, None]), torch.arange(len(ids), device=ids.device), keep=True)
        self.length += 1

    def states(self, embeddings: Tensor) -> Tensor:
        """F_l [n, width] of each of `embeddings` [n, width] after the first prefix, in the network's precision."""
        chunks = pad(embeddings, (0, 0, 0, -len(embeddings) % CHUNK)).unflatten(0, (-1, CHUNK))
        rows = torch.zeros(len(chunks), dtype=torch.long, device=self.network.device)
        found = self._in_batches(lambda part: self._run(chunks[part], rows[part]), len(chunks), CHUNK)
        return finite(torch.cat(found).flatten(0, 1)[: len(embeddings)], self.network)

    def distances(
        self, rows: Tensor, candidates: Tensor, targets: Tensor, gap: Callable[[Tensor, Tensor], Tensor] = l1
    ) -> Tensor:
        """Distances [m, n] from `targets` [m, width] to the states of `candidates` [m, n] after prefixes `rows`."""
        m, n = candidates.shape
        pieces = -(-n // CHUNK)
        size = -(-n // pieces)
        chunks = pad(candidates, (0, pieces * size - n)).reshape(m * pieces, size)
        owners = torch.arange(m * pieces, device=rows.device) // pieces

        def measure(part: slice) -> Tensor:
            states = self._run(self.embed(chunks[part]), rows[owners[part]])
            return gap(states, targets[owners[part], None])

        found = self._in_batches(measure, len(chunks), size)
        return finite(torch.cat(found).view(m, -1)[:, :n], self.network)

    def _in_batches(self, work: Callable[[slice], Tensor], sequences: int, size: int) -> list[Tensor]:
        # Within a block, each sequence holds a copy of its prefix's keys, which is lighter than a candidate's work.
        tokens = size + self.length // 8
        return self.network.in_batches(work, sequences, max(1, tokens_at_once(self.network) // tokens), tokens)

    @torch.no_grad()
    def _run(self, embeddings: Tensor, rows: Tensor, keep: bool = False) -> Tensor:
        """F_l [m, n, width] of the candidates `embeddings` [m, n, width] after the prefixes `rows` [m]."""

        def update(layer_idx: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            if self.length:
                old_keys, old_values = self._stored[layer_idx]
                here = rows.to(old_keys.device)  # a spread model's blocks are on several devices
                keys, values = torch.cat([old_keys[here], keys], -2), torch.cat([old_values[here], values], -2)
            if keep:
                self._stored[layer_idx] = keys, values
            return keys, values

        network, (m, n, _) = self.network, embeddings.shape
        cache = network.new_cache(update)  # a plain one would keep every candidate
        hidden = torch.finfo(network.dtype).min / 2  # a kernel may scale it
        others = torch.full((n, n), hidden, dtype=network.dtype, device=network.device)
        mask = pad(others.fill_diagonal_(0), (self.length, 0)).expand(m, 1, -1, -1)
        positions = torch.full((1, n), self.length, device=network.device)
        with network.varying_shapes():
            return network.states(embeddings, self.layer, attention_mask=mask, position_ids=positions, cache=cache)


@torch.no_grad()
def require_shared_prefix(network: Network, layer: int) -> None:
    """Refuse a model that ignores the mask or the positions, such as a recurrent one: its ranking would be noise."""
    opening, last = [5, 6, 7], torch.arange(8, 16, device=network.device)
    embed = network.hf.get_input_embeddings()
    sequences = torch.cat([torch.tensor(opening, device=network.device).expand(len(last), -1), last[:, None]], 1)
    expected = network.states(embed(sequences), layer)[:, -1].float()
    refusal = f"Candidates cannot share a prefix in the model {network.name}"
    try:
        found = Prefixes(network, layer, opening).states(embed(last)).float()
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise NotApplicable(f"{refusal} ({error}).") from error
    if (found - expected).abs().sum() > max(5e-3, 16 * torch.finfo(network.dtype).eps) * expected.abs().sum():
        raise NotApplicable(f"{refusal}: their states differ from those of a plain pass.")


def token_states(model: Model, layer: int, opening: Sequence[int]) -> Tensor:
    """F_l(opening, v) for every token v: `[tokens, width]`, in the network's precision, on the CPU."""

    def build() -> dict[str, Tensor]:
        prefix, step = Prefixes(model.network, layer, opening), tokens_at_once(model.network)
        states = torch.empty(model.table.shape, dtype=model.network.dtype)
        with progress_bar(f"Running every token to layer {layer}", len(states)) as advance:
            for rows, out in zip(model.table.split(step), states.split(step), strict=True):
                out.copy_(prefix.states(rows))
                advance(len(rows))
        return {"states": states}

    inputs = [model.revision, model.fingerprint, str(model.dtype), layer, list(opening)]
    return cached_tensors("token-states", inputs, build)["states"]


def neutral_opening(context: AttackContext) -> list[int]:
    """A line break says little about what follows it."""
    return context.tokenizer.prefix + context.tokenizer.encode("a\n")[-1:]


def wire_table(context: AttackContext) -> Tensor:
    """What each token looks like with no perturbation `[tokens, width]`: its embedding, or its state on a split."""
    if context.layer is None:
        return context.table
    require_shared_prefix(context.model.network, context.layer)
    return token_states(context.model, context.layer, neutral_opening(context)).float()


class StateIndex:
    """Finds tokens by the cosine of their states, after taking away the part that all states share."""

    def __init__(self, states: Tensor, device: torch.device) -> None:
        self._size, self._mean = len(states), states.mean(0, dtype=torch.float32)
        self._index = Index(states - self._mean, "cosine", device=device)

    def search(self, states: Tensor, k: int) -> Tensor:
        """The ids [m, k] nearest to `states` [m, width], on the CPU."""
        return self._index.search(states.cpu().float() - self._mean, min(k, self._size))
