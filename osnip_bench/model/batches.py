"""Prompts that the model reads once and then continues: greedily, by seeded draws, or along given tokens.

Generation ignores a checkpoint's own sampling and penalty defaults.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .network import Network
from .trees import tree_depth

CPU_PASS, GPU_PASS = 512, 8192
"""Positions in one pass."""
CPU_STORED, GPU_STORED = 2**14, 2**16
"""Positions whose keys and values one batch holds, counted as its rows times the longest."""


class Draw(NamedTuple):
    """Says how one answer is sampled."""

    temperature: float
    seed: int


@dataclass(frozen=True)
class Continuation:
    """Holds what was generated after one prompt."""

    ids: list[int]
    """Without the token that stopped it."""
    states: Tensor
    """The final states `[steps, width]` that chose each token, the stopping one too."""


class Batch:
    """Continues prompts `[positions, width]` by up to `new_tokens`, on any model, through transformers' own cache."""

    def __init__(self, network: Network, prompts: Sequence[Tensor], new_tokens: int) -> None:
        self._network, self._prompts, self._new_tokens = network, prompts, new_tokens

    @torch.no_grad()
    def generate(self, stop: Collection[int], vocabulary: int, draws: Sequence[Draw] = ()) -> list[Continuation]:
        """Continue each prompt with ids below `vocabulary`, until one of them is in `stop`: the likeliest, or sampled.

        Sampling adds Gumbel noise that follows from the row's seed alone. So the batch changes no draw, and two
        prompts under one seed get the same token for as long as their predictions are close.
        """
        network = self._network
        generators = [np.random.default_rng(draw.seed) for draw in draws]
        ids: list[list[int]] = [[] for _ in self._prompts]
        seen: list[list[Tensor]] = [[] for _ in self._prompts]
        rows, states = self._start()
        for step in range(self._new_tokens):
            if step:
                if not (running := {row: ids[row][-1] for row in rows if len(ids[row]) == step}):
                    break
                rows, states = self._step(running)
            logits = network.logits(states)[:, :vocabulary]
            if draws:
                waits = np.stack([generators[row].standard_exponential(logits.shape[1], np.float32) for row in rows])
                temperatures = torch.tensor([draws[row].temperature for row in rows])[:, None]
                logits = logits.float().cpu() - temperatures * torch.from_numpy(waits).clamp(min=1e-20).log()
            best, chosen = logits.max(-1)
            if best.isnan().any():
                raise FloatingPointError(f"the model's logits are NaN in {network.dtype}")
            for row, state, token in zip(rows, states, chosen.tolist(), strict=True):
                seen[row].append(state)
                if token not in stop:
                    ids[row].append(token)
        return [
            Continuation(tokens, torch.stack(steps) if steps else states[:0])
            for tokens, steps in zip(ids, seen, strict=True)
        ]

    @torch.no_grad()
    def follow(self, continuations: Sequence[Tensor]) -> list[Tensor]:
        """Return the final states `[1 + n, width]` after each prompt and after each of its `n` given next inputs."""
        return [
            self._network.final_states(torch.cat([prompt, inputs])[None])[0, len(prompt) - 1 :].clone()
            for prompt, inputs in zip(self._prompts, continuations, strict=True)
        ]

    def _start(self) -> tuple[list[int], Tensor]:
        """Return all the rows, and the final states `[rows, width]` after their prompts."""
        # Padding goes on the left, so that every prompt's next token comes from the last column.
        inputs = pad_sequence([prompt.flip(0) for prompt in self._prompts], batch_first=True).flip(1)
        lengths = torch.tensor([len(prompt) for prompt in self._prompts])
        self._mask = (torch.arange(inputs.shape[1]).flip(0) < lengths[:, None]).long()
        self._cache = self._network.new_cache()
        return list(range(len(lengths))), self._last_states(inputs).clone()

    def _step(self, tokens: dict[int, int]) -> tuple[list[int], Tensor]:
        """Read the next token of each running row. Return those rows, in any order, and their final states."""
        self._mask = torch.cat([self._mask, torch.ones_like(self._mask[:, :1])], dim=1)
        states = self._last_states(self._embedded([tokens.get(row, 0) for row in range(len(self._prompts))]))
        return list(tokens), states[list(tokens)]

    def _last_states(self, inputs: Tensor) -> Tensor:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :]
        states = self._network.final_states(
            inputs, attention_mask=self._mask, position_ids=positions, cache=self._cache
        )
        return states[:, -1]

    def _embedded(self, ids: list[int]) -> Tensor:
        return self._network.hf.get_input_embeddings()(torch.tensor(ids, device=self._network.device)[:, None])


class StoredBatch(Batch):
    """A faster batch, for models that follow a mask. It keeps the keys and values itself, and writes them in place.

    What all prompts begin with is read once, and the rest in passes of similar lengths. Each row has a slot in the
    store. The running rows fill the first slots, so a finished row costs nothing more.
    """

    def __init__(self, network: Network, prompts: Sequence[Tensor], new_tokens: int) -> None:
        super().__init__(network, prompts, new_tokens)
        self._rows = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        """The row in each slot."""
        self._capacity = max(map(len, prompts)) + new_tokens
        self._pass = CPU_PASS if network.device.type == "cpu" else GPU_PASS
        self._store: dict[tuple[int, int], Tensor] = {}
        """The keys (0) and the values (1) of each block: `[slots, heads, capacity, width]`."""
        self._steps = 0
        self._after_prompts = self._read_prompts()

    @torch.no_grad()
    def follow(self, continuations: Sequence[Tensor]) -> list[Tensor]:
        starts = [len(self._prompts[row]) for row in self._rows]
        read = self._read_all([continuations[row] for row in self._rows], starts)
        found = {
            row: torch.cat([self._after_prompts[row][None], states])
            for row, states in zip(self._rows, read, strict=True)
        }
        return [found[row] for row in range(len(found))]

    def _start(self) -> tuple[list[int], Tensor]:
        self._steps = 0
        return list(self._after_prompts), torch.stack(list(self._after_prompts.values()))

    def _step(self, tokens: dict[int, int]) -> tuple[list[int], Tensor]:
        freed = [slot for slot in range(len(tokens)) if self._rows[slot] not in tokens]
        behind = [slot for slot in range(len(tokens), len(self._rows)) if self._rows[slot] in tokens]
        for first, second in zip(freed, behind, strict=True):
            self._rows[first], self._rows[second] = self._rows[second], self._rows[first]
        for stored in self._store.values() if freed else ():
            stored[freed + behind] = stored[behind + freed]
        rows = self._rows[: len(tokens)]
        starts = [len(self._prompts[row]) + self._steps for row in rows]
        self._steps += 1
        return rows, self._read(0, self._embedded([tokens[row] for row in rows]), starts)[:, 0]

    @torch.no_grad()
    def _read_prompts(self) -> dict[int, Tensor]:
        """Return the final state after each row's prompt."""
        prompts = [self._prompts[row] for row in self._rows]
        if shared := _shared_length(prompts):
            self._read(0, prompts[0][None, :shared], [0])
            for stored in self._store.values():
                stored[1:, :, :shared] = stored[:1, :, :shared]
        read = self._read_all([prompt[shared:] for prompt in prompts], [shared] * len(prompts))
        return {row: states[-1].clone() for row, states in zip(self._rows, read, strict=True)}

    def _read_all(self, inputs: Sequence[Tensor], starts: Sequence[int]) -> Iterator[Tensor]:
        """Yield the final states of each slot's inputs, which go on from its position in `starts`."""
        for slots in runs([len(vectors) for vectors in inputs], self._pass):
            # Padding goes on the right, where no input sees it and the next ones overwrite it.
            padded = pad_sequence(list(inputs[slots]), batch_first=True)
            states = self._read(slots.start, padded, starts[slots])
            yield from (row[: len(vectors)] for row, vectors in zip(states, inputs[slots], strict=True))

    def _read(self, slot: int, inputs: Tensor, starts: Sequence[int]) -> Tensor:
        """Return the final states of `inputs` `[rows, positions, width]`, for the slots from `slot` on."""
        network = self._network
        if not inputs.shape[1]:
            return self._after_prompts[0].new_empty(len(inputs), 0, len(self._after_prompts[0]))
        positions = torch.tensor(starts)[:, None] + torch.arange(inputs.shape[1])
        with network.varying_shapes():
            pieces = zip(inputs.split(self._pass, 1), positions.split(self._pass, 1), strict=True)
            return torch.cat([self._read_piece(slot, *piece) for piece in pieces], dim=1)

    def _read_piece(self, slot: int, inputs: Tensor, positions: Tensor) -> Tensor:
        network, end = self._network, int(positions.max()) + 1
        positions = positions.to(network.device)

        def write(name: tuple[int, int], new: Tensor) -> Tensor:
            if name not in self._store:  # zeros, as a NaN would get through the mask
                self._store[name] = new.new_zeros(len(self._rows), new.shape[1], self._capacity, new.shape[3])
            stored = self._store[name][slot : slot + len(new)]
            stored.scatter_(2, positions.to(new.device)[:, None, :, None].expand_as(new), new)
            return stored[:, :, :end]

        is_later = torch.arange(end, device=network.device) > positions[:, None, :, None]
        mask = torch.zeros_like(is_later, dtype=network.dtype)
        mask.masked_fill_(is_later, torch.finfo(network.dtype).min / 2)  # a kernel may scale it
        cache = network.new_cache(lambda block, keys, values: (write((block, 0), keys), write((block, 1), values)))
        return network.final_states(inputs, attention_mask=mask, position_ids=positions, cache=cache)


def _shared_length(prompts: Sequence[Tensor]) -> int:
    """Count the first positions at which several prompts are all equal. Each keeps at least one of its own."""
    most = min(map(len, prompts)) - 1 if len(prompts) > 1 else 0
    same = torch.ones(most, dtype=torch.bool, device=prompts[0].device)
    for prompt in prompts[1:]:
        same &= (prompt[:most] == prompts[0][:most]).all(-1)
    return int(same.cumprod(0).sum())


def runs(lengths: Sequence[int], positions: int) -> Iterator[slice]:
    """Cut rows into runs that have at most `positions` once they are padded to their longest, or else a single row."""
    start = longest = 0
    for row, length in enumerate(lengths):
        longest = max(longest, length)
        if row > start and (row - start + 1) * longest > positions:
            yield slice(start, row)
            start, longest = row, length
    if lengths:
        yield slice(start, len(lengths))


def open_batch(network: Network, prompts: Sequence[Tensor], new_tokens: int) -> Batch:
    """Return the fastest batch that is exact for these prompts on this model."""
    can_store = max(map(len, prompts)) + new_tokens < tree_depth(network)
    return (StoredBatch if can_store else Batch)(network, prompts, new_tokens)


def similar_rows(network: Network, prompts: Sequence[Tensor], new_tokens: int) -> list[list[int]]:
    """Sort the rows by length, and cut them into batches whose keys and values are of a bounded size."""
    order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
    most = CPU_STORED if network.device.type == "cpu" else GPU_STORED
    return [order[rows] for rows in runs([len(prompts[row]) + new_tokens for row in order], most)]
