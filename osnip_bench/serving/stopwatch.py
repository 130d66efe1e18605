"""Times one request: the defense's work, the server's, and the client's last step. The harness's own is left out."""

from time import perf_counter
from weakref import WeakKeyDictionary

import torch

from .._internal.errors import InputError, NotApplicable
from .._internal.hardware import synchronize
from ..plugins.client import Timing
from ..plugins.defense import EmbeddingDefense, Request, TextDefense
from ..registry.calls import blaming
from .channel import Channel
from .server import Server

# Not a timed prompt, so that a defense which remembers more than `forget` drops gains nothing from the warm-up.
_WARM_UP = "Describe how 3 rivers shaped the old town, and explain why people still travel there in winter. "
_warm: WeakKeyDictionary[Channel, set[tuple[int, int]]] = WeakKeyDictionary()


def time_request(
    channel: Channel, server: Server, key_number: int, text: str, padded_to: int, new_tokens: int
) -> Timing:
    """The first `padded_to` tokens of `text` are protected. The server reads that many, and writes `new_tokens`."""
    model = server.model
    if not channel.defense.takes_new_text:
        raise NotApplicable("The defense only looks its rewrites up, so its time says nothing.")
    if len(model.tokenizer.prefix) + padded_to + new_tokens > model.context_length:
        raise InputError(
            f"{padded_to} tokens and {new_tokens} new ones do not fit a context of {model.context_length}. Lower them."
        )
    shapes = _warm.setdefault(channel, set())
    if (padded_to, new_tokens) not in shapes:
        _request(channel, server, key_number, _WARM_UP * padded_to, padded_to, new_tokens)
        shapes.add((padded_to, new_tokens))
    return _request(channel, server, key_number, text, padded_to, new_tokens)


def _request(channel: Channel, server: Server, key_number: int, text: str, padded_to: int, new_tokens: int) -> Timing:
    model, defense, tokenizer = server.model, channel.defense, channel.model.tokenizer
    text = tokenizer.cut(text, padded_to)
    key, rewrite, line_break = channel.key(text, key_number), None, tokenizer.encode("\n")[-1]
    with blaming(channel.who, "in forget"):
        defense.forget()

    def now() -> float:
        synchronize(model.device)
        return perf_counter()

    start = now()
    if isinstance(defense, EmbeddingDefense):
        tokens = tokenizer.split(text)
        vectors = channel.clean(tokens.ids).to(model.device)
        with blaming(channel.who, "on prompt 1"):
            vectors = defense.perturb(vectors, key) if len(tokens) else vectors
        perturb = now() - start
        sent = channel.message(tokens, vectors, 1).embeddings
        received, size = server.inputs(tokens.ids, sent), sent.numel() * channel.wire_dtype.itemsize
        start = now()
    else:
        assert isinstance(defense, TextDefense)
        with blaming(channel.who, "on prompt 1"):
            change = defense.rewrite(text, key)
        perturb = now() - start
        rewrite = channel.aligned(text, change, 1)
        size = len(rewrite.text.encode())
        start = now()
        received = model.embed(tokenizer.encode(rewrite.text))

    # The padding is line breaks that the model reads, on the left, so that the answer still continues the prompt.
    received = received[:padded_to]
    head = model.embed(tokenizer.prefix + [line_break] * (padded_to - len(received)))
    (generated,) = model.generate([torch.cat([head, received])], new_tokens, stop=False)
    answer = tokenizer.decode(generated, skip_special=True)
    answered = now()
    channel.finish(answer, Request(text, rewrite, new_tokens))
    finished = now()
    return Timing(perturb, answered - start, finished - answered, size)
