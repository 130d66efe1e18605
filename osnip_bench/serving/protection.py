"""A defense in real use: from a text to what to send."""

import hmac
import json
import os
from pathlib import Path

from torch import Tensor

from .._internal.errors import InputError
from .._internal.hardware import pick_dtype
from .._internal.settings import DEFAULT_MODEL
from ..data.prompts import is_unicode
from ..keys import Key, seeded_generator
from ..model.served import Model
from ..plugins.base import Context, attach
from ..plugins.defense import Defense
from ..registry import loading
from .wires import connect


class Protector:
    """A protector sets a defense up once, and then protects many texts. It sends the same text the same way each time.

    Each text gets a key of its own, which follows from the text and from `secret`, by default a random one. To send the
    same after a restart or from another process, give 32 random bytes, and store them as you would a password.
    """

    def __init__(
        self,
        defense: str | Defense,
        model: str | Path | Model = DEFAULT_MODEL,
        wire_dtype: str | None = None,
        *,
        secret: bytes | None = None,
    ) -> None:
        if secret is not None and (not isinstance(secret, bytes) or len(secret) < 16):
            raise InputError("A protector's secret must be at least 16 random bytes. os.urandom(32) makes one.")
        plugin, *swept = loading.create("defense", defense)
        if swept:
            raise InputError(
                f"'{loading.name_of(plugin)}' sweeps {len(swept) + 1} defenses. Give one value for each option."
            )
        model = model if isinstance(model, Model) else Model(model)
        if wire_dtype is not None:
            if wire_dtype == "auto":
                raise InputError("For the model's stored precision, leave out wire_dtype.")
            pick_dtype(wire_dtype, model.device)
        # The same noise at two strengths, or on two models' embeddings, would cancel and leave the text.
        setting = [loading.name_of(plugin), plugin.options(), plugin.uses_model and model.revision]
        self._secret = _derived(secret or os.urandom(32), json.dumps(setting, sort_keys=True, default=str))
        # Draws that a defense makes once, such as DynText's noise, protect nothing if others can repeat them.
        attach(plugin, Context(model, seeded_generator(_derived(self._secret, "setup").hex())))
        self._wire = connect(plugin, model, wire_dtype)

    def __call__(self, text: str, key: Key | None = None) -> Tensor | str:
        """Return what to send: the new text, or vectors `[tokens, width]` at the wire's precision, with no BOS.

        A `key` takes the place of the text's own. Its noise is fresh at each call, so protect each text only once.
        """
        if not isinstance(text, str):
            raise InputError(f"Give one text to protect, not a {type(text).__name__}.")
        if not is_unicode(text):
            raise InputError("The text holds a lone surrogate, often half of an emoji. Remove it.")
        if key is not None and not isinstance(key, Key):
            raise InputError(f"The key is a {type(key).__name__}. Give a Key, such as Key.random().")
        (message,) = self._wire.apply([text], [key or Key(_derived(self._secret, f"text {text}"), nonce=b"")])
        return self._wire.payload(message)


def _derived(secret: bytes, purpose: str) -> bytes:
    """Derive a secret that tells nothing about `secret`, nor about the one for any other purpose."""
    return hmac.digest(secret, purpose.encode(), "sha256")


def protect(
    text: str,
    defense: str | Defense,
    key: Key | None = None,
    *,
    model: str | Path | Model = DEFAULT_MODEL,
    wire_dtype: str | None = None,
) -> Tensor | str:
    """Return what to send in place of `text`, under a random key unless one is given. For many, use `Protector`."""
    return Protector(defense, model, wire_dtype)(text, key)
