"""Refusals of quantized weights that would not load, or would be read as plain numbers."""

from typing import Any

from .._internal.errors import InputError

PLAIN_TYPES = {"F16", "BF16", "F32", "F64"}
"""The types of safetensors that need no scale beside them."""
_PACKAGES = {"awq": "gptqmodel", "gptq": "optimum gptqmodel", "bitsandbytes": "bitsandbytes"}
_ADVICE = "give the model that it was quantized from"


def method_of(config: Any) -> str | None:
    """Return how the configuration says that the weights are quantized, if it does."""
    for part in (config, config.get_text_config()):
        if stated := getattr(part, "quantization_config", None):
            stated = stated if isinstance(stated, dict) else stated.to_dict()
            by_flag = stated.get("load_in_4bit") or stated.get("load_in_8bit")
            method = stated.get("quant_method") or ("bitsandbytes" if by_flag else "an unnamed method")
            return str(getattr(method, "value", method))
    return None


def packed(name: str, weight: str, stored: str) -> InputError:
    return InputError(
        f"The model {name} is refused: {weight} is stored as {stored}, so it is quantized in a form that cannot be "
        f"read here, such as MLX's. Instead, {_ADVICE}."
    )


def not_loaded(name: str, method: str, cause: str) -> InputError:
    install = f"Run `pip install {_PACKAGES[method]}` and use a GPU, or" if method in _PACKAGES else "Mend that, or"
    return InputError(f"The model {name} is quantized with {method}, and did not load ({cause}). {install} {_ADVICE}.")
