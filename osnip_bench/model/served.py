"""The model on the server. Each part of it loads on first use."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import __version__
from .._internal.errors import InputError, SharedWrite, first_line
from .._internal.hardware import DTYPES, describe, dtype_name, pick_device, pick_dtype
from .._internal.settings import DEFAULT_MODEL, split_revision
from .._internal.shared_tensors import SharedTensors
from .._internal.storage import ANSWERS, digest
from .._internal.tensor_files import cached_tensors
from .batches import Batch, Draw, open_batch, runs, similar_rows
from .files import ModelFiles
from .generation import Frame
from .network import Network, load_pretrained
from .placement import DeviceMap, announcement, is_offloaded, plan, served_class
from .table import read_table
from .token_rows import TokenRows
from .tokenizer import Tokenizer

LOGITS_AT_ONCE = 2**23
log = logging.getLogger(__name__)

_last_private: dict[str, dict[str, Tensor]] = {}
"""An audit loads the model anew for its lines of `drop`, which need the same clean answers."""


class Model:
    """Loads a model of transformers, by Hub id or folder. `dtype` governs the weights alone: the table is float32.

    On `cuda`, a network too large for one GPU is spread. `device_map`, in Accelerate's form, places it by hand.
    """

    def __init__(
        self,
        name: str | Path = DEFAULT_MODEL,
        device: str | torch.device = "auto",
        dtype: str = "auto",
        device_map: DeviceMap | None = None,
    ):
        self.source = str(name)
        """The name as it was given, with its `@REVISION` if it has one."""
        self.name = split_revision(self.source)[0]
        self.device = pick_device(device)
        self.dtype = pick_dtype(dtype, self.device)
        self.files = ModelFiles(self.source)
        self._device_map = device_map
        self._shared: dict[str, tuple[Any, SharedTensors]] = {}
        """The table and the network, once they are loaded."""

    @property
    def revision(self) -> str:
        """Give the Hub's commit, or a hash that follows the folder's files."""
        return self.files.revision

    @cached_property
    def config(self) -> Any:
        """Give transformers' configuration of the model."""
        from transformers import AutoConfig

        self.files.read_json(self.files.require("config.json"))
        try:
            return AutoConfig.from_pretrained(self.files.folder, local_files_only=True, trust_remote_code=False)
        except Exception as error:  # a field of the wrong type raises almost anything
            raise InputError(f"Cannot read the configuration of {self.name}: {first_line(error)}") from error

    @property
    def layers(self) -> int:
        """Give the number of transformer blocks."""
        return self._facts["layers"]

    @property
    def context_length(self) -> int:
        """Give the number of positions that the model takes."""
        return self._facts["context_length"]

    @property
    def stored_dtype(self) -> torch.dtype:
        """Give the precision that the weights were published in, which is the default for what is sent."""
        return DTYPES.get(self._facts["dtype"], torch.float32)

    @property
    def takes_vectors(self) -> bool:
        """Tell whether the model reads any vector. In Gemma 3n and the small Gemma 4, blocks need the token's id."""
        return self._facts["takes_vectors"]

    @cached_property
    def _facts(self) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            text = self.config.get_text_config()
            return {
                "layers": int(text.num_hidden_layers),
                "context_length": int(getattr(text, "max_position_embeddings", None) or 1 << 30),
                "dtype": dtype_name(self.config.dtype or text.dtype),
                "takes_vectors": not getattr(text, "hidden_size_per_layer_input", None),
            }

        return self.files.remembered("architecture", read)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Give the model's tokenizer."""
        return Tokenizer(self.files)

    @cached_property
    def table(self) -> Tensor:
        """Give the embedding of every token: `[tokens, width]`, float32, on the CPU."""
        table = self._read_table()
        self._shared["table"] = table, SharedTensors({"table": table}, whole=True)
        return table

    def _read_table(self) -> Tensor:
        table = read_table(self.files, len(self.tokenizer), lambda: self.config)
        if not table.sum(dim=1).isfinite().all():
            raise InputError(f"The embedding table of {self.name} holds NaN or infinite values.")
        return table

    @cached_property
    def fingerprint(self) -> str:
        """Give a hash of the table. It tells apart two models of one width, and not two copies of one model."""
        return hashlib.sha256(self.table.contiguous().numpy().data).hexdigest()[:32]

    @cached_property
    def network(self) -> Network:
        """Give the weights, as a causal language model."""
        device_map = self._device_map or plan(self.config, self.name, self.dtype, self.device)
        if device_map:
            log.log(logging.WARNING if is_offloaded(device_map) else logging.INFO, announcement(self.name, device_map))
        hf = load_pretrained(self.files, served_class(self.config), self.dtype, self.device, device_map)
        rows = None if self.takes_vectors else TokenRows(self.table, self.name)
        network = Network(hf, self.name, self.device if device_map else None, rows)
        weights = {name: weight for name, weight in hf.named_parameters() if not weight.is_meta}
        self._shared["network"] = network, SharedTensors(weights, whole=False)
        return network

    @contextmanager
    def unwritten(self, who: str) -> Iterator[None]:
        """Raise SharedWrite if the table or the weights change inside the block, after reading them from disk again."""
        try:
            yield
        except BaseException as error:
            if (written := self._restore()) and isinstance(error, Exception):
                raise _shared_write(who, written) from error
            raise
        if written := self._restore():
            raise _shared_write(who, written)

    def _restore(self) -> list[str]:
        written = []
        for name, (part, shared) in self._shared.items():
            if vars(self).get(name, part) is part and not shared.were_written():
                continue
            if name == "table":
                shared.restore({"table": self._read_table()})
                vars(self).pop("fingerprint", None)
            else:
                fresh = load_pretrained(self.files, served_class(self.config), self.dtype, torch.device("cpu"))
                shared.restore(fresh.state_dict())
            vars(self)[name] = part
            written.append("`context.table`" if name == "table" else "the model's weights")
        return written

    def load(self, auto_class: str) -> Any:
        """Load the frozen weights, on one device, through a class of transformers such as `AutoModelForMaskedLM`."""
        return load_pretrained(self.files, auto_class, self.dtype, self.device)

    def embed(self, ids: Any) -> Tensor:
        """Return the table's rows for a list or a tensor of ids."""
        return self.table[torch.as_tensor(ids, dtype=torch.long, device="cpu")]

    @property
    def stop_tokens(self) -> set[int]:
        """Give the tokens that end an answer."""
        ends = getattr(self.network.hf.generation_config, "eos_token_id", None)
        return {self.tokenizer.hf.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}

    def batch(self, prompts: Sequence[Tensor], new_tokens: int) -> Batch:
        """Read embedded `prompts` as one batch, which can then be continued by up to `new_tokens` several times."""
        inputs = [prompt if len(prompt) else self.embed(self.tokenizer.opening) for prompt in prompts]
        return self._open(inputs, new_tokens)

    def _open(self, prompts: Sequence[Tensor], new_tokens: int) -> Batch:
        return open_batch(self.network, prompts, new_tokens)

    def _grouped(self, prompts: Sequence[Tensor], new_tokens: int) -> list[list[int]]:
        return similar_rows(self.network, prompts, new_tokens)

    def generate(self, prompts: Sequence[Tensor], new_tokens: int, stop: bool = True) -> list[list[int]]:
        """Continue each of the embedded `prompts` greedily. Without `stop`, it runs past an end of text."""
        stops = self.stop_tokens if stop else ()
        generated: dict[int, list[int]] = {}
        for rows in self._grouped(prompts, new_tokens):
            found = self.batch([prompts[row] for row in rows], new_tokens).generate(stops, len(self.tokenizer))
            generated |= {row: continuation.ids for row, continuation in zip(rows, found, strict=True)}
        return [generated[row] for row in range(len(prompts))]

    def sample(self, prompts: Sequence[Tensor], new_tokens: int, draws: Sequence[Draw]) -> list[list[int]]:
        """Continue each of the embedded `prompts` by its own draw. A tensor that is given again is read only once."""
        rows_of: dict[int, list[int]] = {}
        for row, prompt in enumerate(prompts):
            rows_of.setdefault(id(prompt), []).append(row)
        copies = list(rows_of.values())
        distinct = [prompts[rows[0]] for rows in copies]
        generated: dict[int, list[int]] = {}
        for places in self._grouped(distinct, new_tokens):
            batch = self.batch([distinct[place] for place in places], new_tokens)
            for turn in range(max(len(copies[place]) for place in places)):
                rows = [copies[place][turn % len(copies[place])] for place in places]
                found = batch.generate(self.stop_tokens, len(self.tokenizer), [draws[row] for row in rows])
                generated |= {row: continuation.ids for row, continuation in zip(rows, found, strict=True)}
        return [generated[row] for row in range(len(prompts))]

    @torch.no_grad()
    def predict(self, prompt: Tensor, count: int) -> Tensor:
        """Return log-probabilities `[count, tokens]` after the last positions of an embedded prompt, on the CPU."""
        return self.log_probabilities(self.network.final_states(prompt[None])[0, -count:])

    def predict_each(self, prompts: Sequence[Tensor], counts: Sequence[int]) -> Iterator[Tensor]:
        """Yield what `predict` gives for each prompt and its count. The prompts run in batches."""
        ends = [len(prompt) - count + 1 for prompt, count in zip(prompts, counts, strict=True)]
        starts = [prompt[:end] for prompt, end in zip(prompts, ends, strict=True)]
        states: dict[int, Tensor] = {}
        for rows in self._grouped(starts, max(counts, default=0)):
            rest = [prompts[row][ends[row] :] for row in rows]
            found = self.batch([starts[row] for row in rows], max(map(len, rest))).follow(rest)
            states |= dict(zip(rows, found, strict=True))
        return self.log_probabilities_each([states[row] for row in range(len(prompts))])

    def log_probabilities(self, states: Tensor) -> Tensor:
        """Turn final states `[n, width]` into `[n, tokens]`, on the CPU. In float64, a small KL survives rounding."""
        return next(self.log_probabilities_each([states]))

    def log_probabilities_each(self, states: Sequence[Tensor]) -> Iterator[Tensor]:
        """Yield the `log_probabilities` of each of `states`. Several share a pass of the output layer."""
        lengths, tokens = [len(part) for part in states], len(self.tokenizer)
        for parts in runs(lengths, LOGITS_AT_ONCE // tokens):
            logits = self.network.logits(torch.cat(list(states[parts])).to(self.network.device))[:, :tokens].cpu()
            yield from (part.double().log_softmax(-1) for part in logits.split(lengths[parts]))

    def cached(
        self, inputs: object, build: Callable[[], Mapping[str, Tensor]], is_public: bool = True
    ) -> dict[str, Tensor]:
        """Keep what `build` computes with these weights in the cache folder.

        `inputs` must cover all that decides the result, besides the model, its precision and what runs it. Of private
        text, only the last result is kept, and only in memory.
        """
        software = [__version__, str(torch.__version__), version("transformers")]
        model = [self.revision, dtype_name(self.network.dtype), sorted(self.stop_tokens), describe(self.device)]
        if is_public:
            return cached_tensors(ANSWERS, [model, software, inputs], build)
        if (key := digest(model, inputs)) not in _last_private:
            _last_private.clear()
            _last_private[key] = dict(build())
        return _last_private[key]

    def answer(self, texts: Sequence[str], new_tokens: int) -> list[str]:
        """Return the greedy answer to each text as a user's turn. One that does not fit keeps its beginning."""
        frame = Frame.around(self.tokenizer)
        room, tokenizer = frame.room(self.context_length, new_tokens), self.tokenizer.after(frame.head)
        prompts = [self.embed(frame.head + tokens.ids[:room] + frame.tail) for tokens in tokenizer.split_all(texts)]
        return [self.tokenizer.decode(ids, skip_special=True) for ids in self.generate(prompts, new_tokens)]


def _shared_write(who: str, written: Sequence[str]) -> SharedWrite:
    return SharedWrite(f"{who} wrote to {' and '.join(written)}, which the whole run shares. Work on a copy.")
