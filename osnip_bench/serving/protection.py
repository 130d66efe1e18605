"""A defense in real use: from a text to what to send."""

import hmac
import json
import os
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from .._internal.errors import InputError, suggest
from .._internal.hardware import pick_dtype
from .._internal.settings import DEFAULT_MODEL
from ..alignment import Rewrite
from ..data.conversations import POSITIONS
from ..data.prompts import is_unicode
from ..keys import Key, seeded_generator
from ..model.served import Model
from ..plugins.base import Context, attach
from ..plugins.defense import Defense, Request, Turn
from ..registry import loading
from .proxy_wire import ProxyWire
from .text_wire import NEW_TOKENS, TextWire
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
        _check(text)
        if key is not None and not isinstance(key, Key):
            raise InputError(f"The key is a {type(key).__name__}. Give a Key, such as Key.random().")
        key = key or Key(_derived(self._secret, f"text {text}"), nonce=b"")
        if isinstance(self._wire, TextWire):  # its messages hold embeddings, which nobody needs here
            return self._wire.rewrite([text], [key])[0].text
        return self._wire.payload(self._wire.apply([text], [key])[0])

    def chat(self, name: str | None = None) -> "Chat":
        """Begin a conversation under a secret of its own. It needs a defense that sends text.

        That secret is random, or follows from `name` and the protector's secret. To go on after a restart, give the
        same name, and protect the same texts in the same order.
        """
        if not isinstance(self._wire, TextWire):
            raise InputError(f"{self._wire.who} sends vectors, and a chat needs one that sends text.")
        if isinstance(self._wire, ProxyWire):
            raise InputError(f"{self._wire.who} measures a proxy. An application sends its requests to that proxy.")
        if not isinstance(name, str | None) or not is_unicode(name or ""):
            raise InputError("A chat's name is a text, such as the id of its thread.")
        return Chat(self._wire, os.urandom(32) if name is None else _derived(self._secret, f"chat {name}"))


class Chat:
    """A chat protects the texts of one conversation in turn, and restores its answers. `Protector.chat` makes one."""

    def __init__(self, wire: TextWire, secret: bytes) -> None:
        self._wire, self._secret = wire, secret
        self._turn = Turn("user", _derived(secret, "id").hex()[:16], {})
        self._rewrites: dict[tuple[str, str], Rewrite] = {}
        self._last = Rewrite("", "")

    def protect(self, text: str, position: str = "user") -> str:
        """Return what to send for the next text. One that comes again, as the history does, is sent as before."""
        _check(text)
        if position not in POSITIONS:
            raise InputError(f"A text has no position '{position}'. {suggest(str(position), POSITIONS)}")
        self._turn = replace(self._turn, position=position)
        if (text, position) not in self._rewrites:
            # The noise follows from the text, so that no two texts share it, even after a restart.
            key = Key(_derived(self._secret, "key"), nonce=_derived(self._secret, f"text {text}"))
            self._rewrites[text, position] = self._wire.rewrite_turn(text, key, self._turn, len(self._rewrites) + 1)
        self._last = self._rewrites[text, position]
        return self._last.text

    def restore(self, answer: str) -> str:
        """Return a whole answer, or a tool call's arguments, as the defense finishes it for the user."""
        _check(answer, "restore")
        return self._wire.finish(answer, Request(self._last.original, self._last, NEW_TOKENS, self._turn))


def _check(text: str, verb: str = "protect") -> None:
    if not isinstance(text, str):
        raise InputError(f"Give one text to {verb}, not a {type(text).__name__}.")
    if not is_unicode(text):
        raise InputError("The text holds a lone surrogate, often half of an emoji. Remove it.")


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
