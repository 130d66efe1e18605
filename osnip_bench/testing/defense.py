"""The contract of a defense."""

from collections.abc import Sequence
from typing import Any, get_args

import torch

from ..keys import Key, seeded_generator
from ..model.served import Model
from ..model.tokenizer import Tokens
from ..plugins.base import Context, attach
from ..plugins.defense import Defense, Reads, Request
from ..serving.likelihoods import disagreement, probe_words
from ..serving.text_wire import TextWire
from ..serving.vector_wires import EmbeddingWire
from ..serving.wire import Wire
from ..serving.wires import connect
from .probes import ODD_TEXTS, TEXTS
from .promises import check_account, check_description, guarding_table, plugins_of, promise, require
from .tiny import WORDS, tiny_model

DRAWS = 256


def check_defense(
    defense: str | type[Defense] | Defense,
    model: Model | None = None,
    *,
    uses_key: bool | None = None,
    tolerance: float = 1e-5,
) -> None:
    """Raise an AssertionError that names the first promise which the defense breaks.

    `uses_key`, if given, is whether another key must give another output. `tolerance` is the rounding by which a
    vector may depend on its batch.
    """
    model = model or tiny_model()
    for plugin in plugins_of("defense", defense):
        check_description(plugin)
        with guarding_table(plugin, model):
            _check(plugin, model, uses_key, tolerance)


def _check(plugin: Defense, model: Model, uses_key: bool | None, tolerance: float) -> None:
    with promise(plugin, "valid output"):  # the wire refuses wrong shapes, NaN, and edits that overlap
        wire = _connect(plugin, model)
        first = _sent(wire, TEXTS)
    check_account(wire.defense)
    with promise(plugin, "repeatable"):
        again = _sent(wire, TEXTS), _sent(_connect(plugin, model), TEXTS)
        require(all(_same(first, sent) for sent in again), "One key gave two outputs. Draw only from the key.")
    if uses_key is not None:
        with promise(plugin, "uses its key" if uses_key else "ignores its key"):
            differs = not _same(first, _sent(wire, TEXTS, seed=1))
            require(differs == uses_key, f"Another key gave {'another' if differs else 'the same'} output.")
    if isinstance(wire, EmbeddingWire):
        with promise(plugin, "input untouched"):
            _check_input(wire)
    with promise(plugin, "batch equals single"):
        alone = [_sent(wire, [text])[0] for text in TEXTS]
        others = alone, _sent(wire, TEXTS[::-1])[::-1], [_single(wire, text) for text in TEXTS]
        require(all(_same(first, sent, tolerance) for sent in others), "A prompt's output depends on its batch.")
    with promise(plugin, "`reads` is truthful"):
        reads = wire.defense.reads
        require(reads in get_args(Reads), f"reads = {reads!r} is none of {', '.join(get_args(Reads))}.")
        require(_reads_no_more(wire), f"It declares reads = '{reads}', yet other tokens moved a position's output.")
    with promise(plugin, "odd texts"):
        empty, *_, long = _sent(wire, ODD_TEXTS)
        require(not len(empty), "It sent something for an empty prompt.")
        least = 0 if wire.resizes else len(ODD_TEXTS[-1]) // 10  # it may pool a whole prompt
        require(len(long) > least, "It dropped most of a long prompt. The harness does the cutting.")
    if isinstance(wire, TextWire):
        with promise(plugin, "`likelihoods` is truthful"):
            _check_likelihoods(wire)
    with promise(plugin, "finishes any answer"):
        (message,) = wire.apply(TEXTS[-1:], [Key.derive(0)])
        for answer in (TEXTS[0], *ODD_TEXTS[:5]):
            wire.finish(answer, Request(TEXTS[-1], message.rewrite, 8))


def _check_likelihoods(wire: TextWire) -> None:
    words = list(dict.fromkeys([*probe_words(wire.model.tokenizer)[:16], *WORDS[::6]]))
    stated = [wire.stated(word) for word in [*words, *ODD_TEXTS[3].split(), *ODD_TEXTS[5:7]]]
    if any(chances is not None for chances in stated):
        fault = disagreement(wire.stated, wire.rewrite, words, DRAWS)
        require(not fault, f"{fault} A subclass that samples otherwise must override `likelihoods`, if only by None.")


def _connect(plugin: Defense, model: Model) -> Wire:
    defense = plugin.model_copy()
    attach(defense, Context(model, seeded_generator("run")))
    return connect(defense, model, "float32")


def _sent(wire: Wire, texts: Sequence[str], seed: int = 0) -> list[Any]:
    wire.defense.forget()
    messages = wire.apply(texts, [Key.derive(seed, 0, text) for text in texts])
    return list(map(wire.payload, messages))


def _single(wire: Wire, text: str) -> Any:
    """Protect a text through the method for one prompt, which a batch never calls if its own is overridden."""
    wire.defense.forget()
    return wire.payload(wire.message(text, wire.raw_output(text, Key.derive(0, 0, text))))


def _check_input(wire: EmbeddingWire) -> None:
    for text in TEXTS:
        wire.defense.forget()
        clean = wire.clean(wire.model.tokenizer.encode(text)).to(wire.model.device)
        given = [clean.clone(), clean.clone()]
        wire.defense.perturb(given[0], Key.derive(0, 0, text))
        wire.defense.perturb_batch(given[1:], [Key.derive(0)])
        require(all(map(clean.equal, given)), "It changed the embeddings that it was given. Return a new tensor.")


def _same(these: list[Any], those: list[Any], tolerance: float = 0) -> bool:
    pairs = zip(these, those, strict=True)
    return all(
        a == b if isinstance(a, str) else a.shape == b.shape and torch.allclose(a, b, tolerance, tolerance)
        for a, b in pairs
    )


def _reads_no_more(wire: Wire) -> bool:
    """Change the end of a prompt, and for `token` on vectors its beginning too. What is excluded must not move."""
    reads = wire.defense.reads
    if reads == "full":
        return True
    if isinstance(wire, TextWire):
        for text in TEXTS:
            start = " ".join(text.split()[:5])
            a, b = wire.rewrite([f"{start} river bank", f"{start} 12 music, Zork"], [Key.derive(0), Key.derive(0)])
            if a.text[: a.follow(0, len(start))[1]] != b.text[: b.follow(0, len(start))[1]]:
                return False
        return True
    ids = list(range(20, 32))
    changed = [*(ids[:4] if reads == "causal" else range(90, 94)), *ids[4:8], *range(70, 74)]
    assert isinstance(wire, EmbeddingWire)
    given = [wire.clean(sequence).to(wire.model.device) for sequence in (ids, changed)]
    given[1][4:8] = given[0][4:8]  # `reads` is about the defense's own input, and states depend on what came before
    outputs = wire.defense.perturb_batch(given, [Key.derive(0), Key.derive(0)])
    messages = [wire.wrap(Tokens(ids, []), outputs[0], 1), wire.wrap(Tokens(changed, []), outputs[1], 1)]
    if not all(message.is_aligned for message in messages):
        return True  # nothing says which position to compare
    # A position that also stands for a changed token may move.
    first, second = (
        message.embeddings[
            [
                place
                for places in message.targets[4:8]
                for place in places
                if not any(place in other for other in [*message.targets[:4], *message.targets[8:]])
            ]
        ]
        for message in messages
    )
    return first.shape == second.shape and torch.allclose(first, second, atol=1e-6)
