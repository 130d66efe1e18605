"""Times one request: the defense's work, the server's, and the client's last step. The harness's own is left out."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import perf_counter
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch

from .._internal.errors import InputError, NotApplicable
from .._internal.hardware import synchronize
from ..model.served import Model
from ..plugins.client import Timing
from ..plugins.defense import Request
from ..registry.calls import blaming
from .server import Server
from .wire import Wire

T = TypeVar("T")
BUSY_SHARE, BUSY_SECONDS = 0.1, 0.005
"""A stage was held up if a thread waited for a core for more than this share of it, and for longer than this."""
TRIES = 3
"""How often the server generates an answer before its time is withheld."""
THREADS = Path("/proc/self/task")
# Not a timed prompt, so that a defense which remembers more than `forget` drops gains nothing from the warm-up.
_WARM_UP = "Describe how 3 rivers shaped the old town, and explain why people still travel there in winter. "
_warm: WeakKeyDictionary[Wire, set[tuple[int, int, bool]]] = WeakKeyDictionary()


def time_request(
    wire: Wire, server: Server, key_number: int, text: str, padded_to: int, new_tokens: int, generate: bool
) -> Timing:
    """Protect the first `padded_to` tokens of `text`. With `generate`, the server reads that many and answers."""
    model = server.model
    if not wire.defense.takes_new_text:
        raise NotApplicable("The defense only looks its rewrites up, so its time says nothing.")
    if generate and len(model.tokenizer.prefix) + padded_to + new_tokens > model.context_length:
        raise InputError(
            f"{padded_to} tokens and {new_tokens} new ones do not fit a context of {model.context_length}. Lower them."
        )
    shapes, shape = _warm.setdefault(wire, set()), (padded_to, new_tokens, generate)
    if shape not in shapes:
        _request(wire, model, key_number, _WARM_UP * padded_to, padded_to, new_tokens, int(generate))
        shapes.add(shape)
    return _request(wire, model, key_number, text, padded_to, new_tokens, TRIES if generate else 0)


def _request(
    wire: Wire, model: Model, key_number: int, text: str, padded_to: int, new_tokens: int, tries: int
) -> Timing:
    """Generate up to `tries` times. The client's steps run once, as a defense may be faster on a text that it knows."""
    tokenizer = wire.model.tokenizer
    text = tokenizer.cut(text, padded_to)
    key = wire.key(text, key_number)
    with blaming(wire.who, "in forget"):
        wire.defense.forget()
    output, perturb, is_perturb_late = _timed(model, lambda: wire.raw_output(text, key))
    message = wire.message(text, output)

    def serve() -> str:
        received = wire.receive(message)[:padded_to]
        # The padding is line breaks that the model reads, on the left, so that the answer still continues the prompt.
        head = model.embed(tokenizer.prefix + tokenizer.encode("\n")[-1:] * (padded_to - len(received)))
        (generated,) = model.generate([torch.cat([head, received])], new_tokens, stop=False)
        return tokenizer.decode(generated, skip_special=True)

    # With no server, the beginning of what was sent stands in for the answer. Placeholders then have to be restored.
    answer, generate = tokenizer.cut(message.rewrite.text if message.rewrite else text, new_tokens), None
    for _ in range(tries):
        answer, seconds, is_late = _timed(model, serve)
        if not is_late:
            generate = seconds
            break
    request = Request(text, message.rewrite, new_tokens)
    _, postprocess, is_finish_late = _timed(model, lambda: wire.finish(answer, request))
    return Timing(perturb, generate, postprocess, wire.size(message), is_perturb_late or is_finish_late)


def _timed(model: Model, work: Callable[[], T]) -> tuple[T, float, bool]:
    """Return the result of `work`, its seconds, and whether other programs held it up."""
    synchronize(model.device)
    before, start = _waits(), perf_counter()
    result = work()
    synchronize(model.device)
    seconds = perf_counter() - start
    waited = max((total - before.get(thread, 0) for thread, total in _waits().items()), default=0)
    return result, seconds, waited > max(BUSY_SHARE * seconds, BUSY_SECONDS)


def _waits() -> dict[str, float]:
    """Return the seconds that each thread has spent ready to run, but without a core. Only Linux counts them.

    Unlike the gap between wall time and CPU time, they leave out waiting for a GPU, a program or a service.
    """
    waits = {}
    for thread in THREADS.glob("*"):
        with suppress(OSError, ValueError, IndexError):  # it has ended since, or the kernel keeps no such count
            waits[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return waits
