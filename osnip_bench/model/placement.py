"""Where a model's weights go: on one device if they fit, else spread by Accelerate's device map."""

import copy
import gc
from collections.abc import Mapping
from typing import Any

import torch

from .._internal.errors import InputError
from .._internal.hardware import dtype_name

DeviceMap = Mapping[str, int | str]
"""From a module's name to a GPU's number, `cpu` or `disk`."""

HEADROOM, LEAST_HEADROOM = 0.15, 2**30
"""The share of each device's free memory, and the least bytes, that are left for activations and search tables."""


def served_class(config: Any) -> str:
    """Name the class of transformers that serves the model. Some, such as `mistral3`, are listed only with images."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING as causal
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING as with_images

    wraps = type(config) not in causal and type(config) in with_images and type(config.get_text_config()) in causal
    return "AutoModelForImageTextToText" if wraps and not config.is_encoder_decoder else "AutoModelForCausalLM"


def skeleton(config: Any, name: str, dtype: torch.dtype) -> Any:
    """Return the causal language model with no weights."""
    import transformers
    from accelerate import init_empty_weights

    config = copy.deepcopy(config)  # `from_config` overwrites its dtype
    try:
        with init_empty_weights(include_buffers=False):
            return getattr(transformers, served_class(config)).from_config(config, dtype=dtype, trust_remote_code=False)
    except ValueError as error:
        raise InputError(f"{name} is a '{config.model_type}' model, not a causal language model.") from error


def plan(config: Any, name: str, dtype: torch.dtype, device: torch.device) -> DeviceMap | None:
    """Return a device map, or None if the model fits whole. Only `cuda` with no number spreads: GPUs, then the CPU."""
    if device.type != "cuda" or device.index is not None:
        return None
    from accelerate import infer_auto_device_map

    empty = skeleton(config, name, dtype)
    empty.tie_weights()
    needed = sum(weight.nbytes for weight in empty.parameters())
    gc.collect()  # an earlier model of this run may still be on the GPU
    if needed <= _usable(free_bytes(device)):
        return None
    room = {place: _usable(free) for place, free in free_everywhere().items()}
    found = infer_auto_device_map(empty, room, no_split_module_classes=list(empty._no_split_modules or ()))
    places = set(found.values())
    if "disk" in places or places == {"cpu"}:
        free = ", ".join(f"{size / 1e9:.1f} GB on {_label(place)}" for place, size in room.items())
        smaller = "--dtype bfloat16, " if dtype.itemsize > 2 else ""
        raise InputError(
            f"The model {name} does not fit: its weights take {needed / 1e9:.1f} GB in {dtype_name(dtype)}, and there "
            f"is room for {free}. Try {smaller}more or emptier GPUs, --device cpu, or a smaller model."
        )
    return dict(found)


def free_bytes(device: torch.device) -> int:
    """Return a GPU's free memory, with what torch holds for reuse."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def free_everywhere() -> dict[int | str, int]:
    """Return the free bytes of each GPU, by its number, and of `cpu`."""
    from accelerate.utils import get_max_memory

    torch.cuda.empty_cache()
    return {place: int(free) for place, free in get_max_memory().items()}


def announcement(name: str, device_map: DeviceMap) -> str:
    places = list(dict.fromkeys(device_map.values()))
    offloaded = " Offloaded weights are copied in for each pass, which is slow." if is_offloaded(device_map) else ""
    return f"The model {name} is spread over {', '.join(map(_label, places))}.{offloaded}"


def is_offloaded(device_map: DeviceMap) -> bool:
    places = set(device_map.values())
    return "disk" in places or ("cpu" in places and len(places) > 1)


def _usable(free: int) -> int:
    return max(0, free - max(LEAST_HEADROOM, int(HEADROOM * free)))


def _label(place: int | str) -> str:
    return f"cuda:{place}" if isinstance(place, int) else place
