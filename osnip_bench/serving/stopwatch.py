"""Times one request: the defense's work, the server's, and the client's last step. The harness's own is left out."""

from time import perf_counter
from weakref import WeakKeyDictionary

import torch

from .._internal.errors import InputError, NotApplicable
from .._internal.hardware import synchronize
from ..plugins.client import Timing
from ..plugins.defense import Request
from ..registry.calls import blaming
from .server import Server
from .wire import Wire

# Not a timed prompt, so that a defense which remembers more than `forget` drops gains nothing from the warm-up.
_WARM_UP = "Describe how 3 rivers shaped the old town, and explain why people still travel there in winter. "
_warm: WeakKeyDictionary[Wire, set[tuple[int, int]]] = WeakKeyDictionary()


def time_request(wire: Wire, server: Server, key_number: int, text: str, padded_to: int, new_tokens: int) -> Timing:
    """The first `padded_to` tokens of `text` are protected. The server reads that many, and writes `new_tokens`."""
    model = server.model
    if not wire.defense.takes_new_text:
        raise NotApplicable("The defense only looks its rewrites up, so its time says nothing.")
    if len(model.tokenizer.prefix) + padded_to + new_tokens > model.context_length:
        raise InputError(
            f"{padded_to} tokens and {new_tokens} new ones do not fit a context of {model.context_length}. Lower them."
        )
    shapes = _warm.setdefault(wire, set())
    if (padded_to, new_tokens) not in shapes:
        _request(wire, server, key_number, _WARM_UP * padded_to, padded_to, new_tokens)
        shapes.add((padded_to, new_tokens))
    return _request(wire, server, key_number, text, padded_to, new_tokens)


def _request(wire: Wire, server: Server, key_number: int, text: str, padded_to: int, new_tokens: int) -> Timing:
    model, tokenizer = server.model, wire.model.tokenizer
    text = tokenizer.cut(text, padded_to)
    key, line_break = wire.key(text, key_number), tokenizer.encode("\n")[-1]
    with blaming(wire.who, "in forget"):
        wire.defense.forget()

    def now() -> float:
        synchronize(model.device)
        return perf_counter()

    start = now()
    output = wire.raw_output(text, key)
    perturb = now() - start
    message = wire.message(text, output)
    start = now()
    received = wire.receive(message)[:padded_to]
    # The padding is line breaks that the model reads, on the left, so that the answer still continues the prompt.
    head = model.embed(tokenizer.prefix + [line_break] * (padded_to - len(received)))
    (generated,) = model.generate([torch.cat([head, received])], new_tokens, stop=False)
    answer = tokenizer.decode(generated, skip_special=True)
    answered = now()
    wire.finish(answer, Request(text, message.rewrite, new_tokens))
    finished = now()
    return Timing(perturb, answered - start, finished - answered, wire.size(message))
