"""The served model's weights, run on embeddings, and no further than the caller needs."""

import inspect
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from .._internal.errors import InputError, first_line
from .._internal.memory import Halving, is_out_of_memory
from .._internal.tensor_files import damaged
from .files import ModelFiles
from .placement import DeviceMap
from .quantized import PLAIN_TYPES, method_of, not_loaded, packed
from .token_rows import TokenRows

T = TypeVar("T")


class _Reached(Exception):
    """Ends a forward pass at the last module that the caller asked for."""


@torch.random.fork_rng(devices=[])  # or a plug-in that loads the model would seem to draw from global randomness
def load_pretrained(
    files: ModelFiles, auto_class: str, dtype: torch.dtype, device: torch.device, device_map: DeviceMap | None = None
) -> Any:
    """Load the frozen model through the transformers class `auto_class`. Each weight goes straight to its place."""
    import transformers

    unplain: dict[str, str] = {}
    for path in files.fetch_weights():
        if path.suffix == ".safetensors":
            try:
                with safe_open(path, "pt") as file:
                    types = {name: file.get_slice(name).get_dtype() for name in list(file.keys())}
            except SafetensorError as error:
                raise damaged(path, error) from error
            unplain |= {
                name: kind for name, kind in types.items() if name.endswith("weight") and kind not in PLAIN_TYPES
            }
    placing: dict[str, Any] = {} if device.type == "cpu" else {"device_map": {"": device}}
    if device_map:
        placing = {"device_map": dict(device_map)}
        if "disk" in device_map.values():
            placing["offload_folder"] = tempfile.mkdtemp(prefix="osnip-bench-offload-")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list the heads that go unused; missing ones are refused below
    transformers.logging.disable_progress_bar()
    method = None
    try:
        method = method_of(
            transformers.AutoConfig.from_pretrained(files.folder, local_files_only=True, trust_remote_code=False)
        )
        network, report = getattr(transformers, auto_class).from_pretrained(
            files.folder,
            dtype=dtype,
            local_files_only=True,
            trust_remote_code=False,
            output_loading_info=True,
            **placing,
        )
    except (OSError, ValueError, RuntimeError, MemoryError, ImportError) as error:
        if is_out_of_memory(error):
            raise InputError(
                f"The model {files.name} does not fit in the memory of {device}. Try --dtype bfloat16 or a smaller "
                "model. --device cuda, with no number, spreads a model over all GPUs and the CPU's memory."
            ) from error
        if method:
            raise not_loaded(files.name, method, first_line(error)) from error
        raise InputError(f"Cannot load the model {files.name}: {first_line(error)}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    if folder := placing.get("offload_folder"):
        weakref.finalize(network, shutil.rmtree, folder, ignore_errors=True)
    if unplain and not method:
        raise packed(files.name, *min(unplain.items()))
    if method and not _is_known(method):  # transformers skips it, and casts what is stored to floats
        raise not_loaded(files.name, method, "transformers does not know that method")
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise InputError(f"The model {files.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    if device_map and not hasattr(network, "_hf_hook"):
        from accelerate import dispatch_model

        # A map of one device gets no hooks, and that device need not be the one that the inputs come from.
        dispatch_model(network, dict(device_map), force_hooks=True, skip_keys=network._skip_keys_device_placement)
    return network.eval().requires_grad_(False)


def _is_known(method: str) -> bool:
    from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

    return method == "bitsandbytes" or method in AUTO_QUANTIZER_MAPPING


class Network:
    """Runs a frozen causal language model on embeddings. `hf` is transformers' own object.

    Methods take `[batch, positions, width]` embeddings of any precision, on any device. Their other keywords go to
    the model: `attention_mask`, `position_ids`, and `cache`, which the call extends. What they return is on `device`,
    wherever the weights are. Call the modules of `hf` and do not read their weights, which may be offloaded.
    With `rows`, the model is given the ids that the embeddings stand for.
    """

    def __init__(self, hf: Any, name: str, device: torch.device | None = None, rows: TokenRows | None = None) -> None:
        self.hf = hf
        self._rows = rows
        self.name = name
        self.config = hf.config.get_text_config()
        self.dtype: torch.dtype = hf.dtype
        self.device: torch.device = device or hf.get_input_embeddings().weight.device
        self._halving = Halving(f"The model {name}")
        keywords = inspect.signature(hf.forward).parameters
        self._cache_keyword = next((word for word in ("cache", "cache_params") if word in keywords), "past_key_values")
        self._head = hf.get_output_embeddings()
        self._head_is_last = True
        self._check_embeddings_are_read()
        self._check_cache_continues()

    @cached_property
    def blocks(self) -> nn.ModuleList:
        """Give the transformer blocks, in order."""
        for module in self.hf.get_decoder().modules():
            if isinstance(module, nn.ModuleList) and len(module) == self.config.num_hidden_layers:
                return module
        raise InputError(f"Cannot find the {self.config.num_hidden_layers} blocks of the model {self.name}.")

    def new_cache(self, update: Callable[[int, Tensor, Tensor], tuple[Tensor, Tensor]] | None = None) -> Any:
        """Return an empty store of keys and values, for the keyword `cache`.

        With `update` it stores nothing: `update(block, keys, values)` gives what that block attends to.
        """
        from transformers import DynamicCache

        cache = DynamicCache(config=self.hf.config)
        if update:
            cache.update = lambda keys, values, layer_idx, *_, **__: update(layer_idx, keys, values)
        return cache

    def varying_shapes(self) -> AbstractContextManager[Any]:
        """Wrap many passes of different shapes. It rules out cuDNN's attention, which plans anew for each shape."""
        return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])

    def in_batches(self, work: Callable[[slice], T], sequences: int, at_once: int, tokens: int) -> list[T]:
        """Call `work` on slices of `sequences`, of `tokens` each: `at_once`, or fewer if memory has run out."""
        return self._halving.map(work, sequences, at_once, tokens)

    def states(self, embeddings: Tensor, layer: int, **inputs: Any) -> Tensor:
        """Return F_l, the raw output of block `layer`, counted from 1. No later block runs."""
        return self.states_at(embeddings, [layer], **inputs)[0]

    def states_at(self, embeddings: Tensor, layers: Sequence[int], **inputs: Any) -> list[Tensor]:
        """Return the raw outputs of several blocks, from one pass."""
        found: dict[int, Tensor] = {}

        def keep(layer: int, output: Any) -> None:
            found[layer] = output if isinstance(output, Tensor) else output[0]
            if layer == max(layers):
                raise _Reached

        with ExitStack() as hooks, suppress(_Reached):
            for layer in set(layers):
                if not 1 <= layer <= len(self.blocks):
                    raise InputError(f"{self.name} has no layer {layer}. Its layers are 1 to {len(self.blocks)}.")
                hook = self.blocks[layer - 1].register_forward_hook(lambda _, __, out, at=layer: keep(at, out))
                hooks.enter_context(hook)
            self._forward(embeddings, **inputs)
        return [found[layer].to(self.device) for layer in layers]

    def final_states(self, embeddings: Tensor, **inputs: Any) -> Tensor:
        """Return what the output layer would receive. Give `logits` only the positions that matter."""
        found = []

        def keep(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            found.append(arguments[0])
            raise _Reached

        with self._head.register_forward_pre_hook(keep), suppress(_Reached):
            self._forward(embeddings, **inputs)
        return found[0].to(self.device)

    def logits(self, final_states: Tensor) -> Tensor:
        """Turn final states `[..., width]` into logits `[..., vocabulary]`, in float32."""
        if self._head_is_last:
            return self._head(final_states).to(self.device).float()
        # Some models cap or scale their logits. A pass over one dummy token reaches that code, whatever it is.
        flat = final_states.reshape(1, -1, final_states.shape[-1])
        with self._head.register_forward_pre_hook(lambda *_: (flat,)):
            logits = self.hf(input_ids=torch.zeros(1, 1, dtype=torch.long, device=self.device), use_cache=False).logits
        return logits.reshape(*final_states.shape[:-1], -1).to(self.device).float()

    def _forward(self, embeddings: Tensor, cache: Any = None, **inputs: Any) -> Any:
        inputs = {name: value.to(self.device) for name, value in inputs.items() if value is not None}
        if cache is not None:
            inputs[self._cache_keyword] = cache
        if self._rows:
            return self.hf(input_ids=self._rows.ids(embeddings).to(self.device), use_cache=cache is not None, **inputs)
        return self.hf(inputs_embeds=embeddings.to(self.device, self.dtype), use_cache=cache is not None, **inputs)

    @torch.no_grad()
    def _check_embeddings_are_read(self) -> None:
        """A model that ignored or rescaled `inputs_embeds` would make every embedding defense look different."""
        ids = torch.arange(5, 11, device=self.device)[None]
        expected = self.hf(input_ids=ids, use_cache=False).logits.to(self.device).float()
        if not expected.isfinite().all():
            raise InputError(
                f"The model {self.name} gives NaN or infinite logits in {self.dtype}. Try --dtype float32."
            )
        refusal = f"The model {self.name} cannot be served from embeddings"
        try:
            states = self.final_states(self.hf.get_input_embeddings()(ids))
        except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
            raise InputError(f"{refusal}: it rejects inputs_embeds ({error}).") from error
        tolerance = 4 * torch.finfo(self.dtype).eps * float(expected.abs().max())
        self._head_is_last = torch.equal(self.logits(states), expected)
        if not torch.allclose(self.logits(states), expected, rtol=0, atol=tolerance):
            raise InputError(f"{refusal}: its logits from ids and from their embeddings differ.")

    @torch.no_grad()
    def _check_cache_continues(self) -> None:
        """Generation and beam search read a token at a time, and reorder the cache. That must equal one plain pass."""
        vectors = self.hf.get_input_embeddings()(torch.arange(5, 13, device=self.device).view(2, 4))
        refusal = f"The model {self.name} cannot be served a token at a time"
        expected, order = self.final_states(vectors).float(), torch.tensor([1, 0, 1], device=self.device)
        try:
            cache = self.new_cache()
            first = self.final_states(vectors[:, :-1], cache=cache)
            cache.reorder_cache(order)
            last = self.final_states(vectors[order, -1:], cache=cache)
        except (TypeError, ValueError, KeyError, AttributeError, IndexError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"{refusal}: it rejects transformers' usual cache ({error}).") from error
        tolerance = max(5e-3, 32 * torch.finfo(self.dtype).eps)
        for found, wanted, fault in (
            (first, expected[:, :-1], "its tokens see later ones"),
            (last, expected[order, -1:], "its cache does not continue a pass"),
        ):
            if (found.float() - wanted).abs().sum() > tolerance * wanted.abs().sum():
                raise InputError(f"{refusal}: {fault}.")
