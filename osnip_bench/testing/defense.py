"""The contract of a defense."""

from collections.abc import Sequence
from typing import Any, get_args

import torch

from ..keys import Key, seeded_generator
from ..model.served import Model
from ..model.tokenizer import Tokens
from ..plugins.base import Context, attach
from ..plugins.defense import Defense, Reads, Request
from ..serving.channel import Channel
from ..serving.likelihoods import disagreement, probe_words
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


def _check(plugin: Any, model: Model, uses_key: bool | None, tolerance: float) -> None:
    with promise(plugin, "valid output"):  # the channel refuses wrong shapes, NaN, and edits that overlap
        channel = _connect(plugin, model)
        first = _sent(channel, TEXTS)
    check_account(channel.defense)
    with promise(plugin, "repeatable"):
        again = _sent(channel, TEXTS), _sent(_connect(plugin, model), TEXTS)
        require(all(_same(first, each) for each in again), "One key gave two outputs. Draw only from the key.")
    if uses_key is not None:
        with promise(plugin, "uses its key" if uses_key else "ignores its key"):
            differs = not _same(first, _sent(channel, TEXTS, seed=1))
            require(differs == uses_key, f"Another key gave {'another' if differs else 'the same'} output.")
    with promise(plugin, "batch equals single"):
        alone = [_sent(channel, [text])[0] for text in TEXTS]
        others = alone, _sent(channel, TEXTS[::-1])[::-1], [_single(channel, text) for text in TEXTS]
        require(all(_same(first, each, tolerance) for each in others), "A prompt's output depends on its batch.")
    with promise(plugin, "`reads` is truthful"):
        reads = channel.defense.reads
        require(reads in get_args(Reads), f"reads = {reads!r} is none of {', '.join(get_args(Reads))}.")
        require(_reads_no_more(channel), f"It declares reads = '{reads}', yet other tokens moved a position's output.")
    with promise(plugin, "odd texts"):
        empty, *_, long = _sent(channel, ODD_TEXTS)
        require(not len(empty), "It sent something for an empty prompt.")
        least = 0 if channel.defense.kind == "resized" else len(ODD_TEXTS[-1]) // 10  # it may pool a whole prompt
        require(len(long) > least, "It dropped most of a long prompt. The harness does the cutting.")
    with promise(plugin, "`likelihoods` is truthful"):
        _check_likelihoods(channel)
    with promise(plugin, "finishes any answer"):
        (message,) = channel.apply(TEXTS[-1:], [Key.derive(0)])
        for answer in (TEXTS[0], *ODD_TEXTS[:5]):
            channel.finish(answer, Request(TEXTS[-1], message.rewrite, 8))


def _check_likelihoods(channel: Channel) -> None:
    words = list(dict.fromkeys([*probe_words(channel.model.tokenizer)[:16], *WORDS[::6]]))
    stated = [channel.stated(word) for word in [*words, *ODD_TEXTS[3].split(), *ODD_TEXTS[5:7]]]
    if any(each is not None for each in stated):
        fault = disagreement(channel.stated, channel.rewrite, words, DRAWS)
        require(not fault, f"{fault} A subclass that samples otherwise must override `likelihoods`, if only by None.")


def _connect(plugin: Any, model: Model) -> Channel:
    defense = plugin.model_copy()
    attach(defense, Context(model, seeded_generator("run")))
    return Channel(defense, model, "float32")


def _sent(channel: Channel, texts: Sequence[str], seed: int = 0) -> list[Any]:
    channel.defense.forget()
    messages = channel.apply(texts, [Key.derive(seed, 0, text) for text in texts])
    return [message.rewrite.text if message.rewrite else message.embeddings for message in messages]


def _single(channel: Channel, text: str) -> Any:
    """Through the method for one prompt, which the channel never calls if the one for batches is overridden."""
    defense: Any = channel.defense
    defense.forget()
    key = Key.derive(0, 0, text)
    if defense.kind == "text":
        return channel.aligned(text, defense.rewrite(text, key), 1).text
    (tokens,) = channel.model.tokenizer.split_all([text])
    clean = channel.clean(tokens.ids).to(channel.model.device)
    given = [clean.clone(), clean.clone()]
    output = defense.perturb(given[0], key)
    defense.perturb_batch(given[1:], [Key.derive(0)])
    with promise(defense, "input untouched"):
        require(all(map(clean.equal, given)), "It changed the embeddings that it was given. Return a new tensor.")
    return channel.message(tokens, output, 1).embeddings


def _same(these: list[Any], those: list[Any], tolerance: float = 0) -> bool:
    pairs = zip(these, those, strict=True)
    return all(
        a == b if isinstance(a, str) else a.shape == b.shape and torch.allclose(a, b, tolerance, tolerance)
        for a, b in pairs
    )


def _reads_no_more(channel: Channel) -> bool:
    """Change the end of a prompt, and for `token` on vectors its beginning too. What is excluded must not move."""
    reads = channel.defense.reads
    if reads == "full":
        return True
    if channel.defense.kind == "text":
        for text in TEXTS:
            start = " ".join(text.split()[:5])
            a, b = channel.rewrite([f"{start} river bank", f"{start} 12 music, Zork"], [Key.derive(0), Key.derive(0)])
            if a.text[: a.follow(0, len(start))[1]] != b.text[: b.follow(0, len(start))[1]]:
                return False
        return True
    ids = list(range(20, 32))
    changed = [*(ids[:4] if reads == "causal" else range(90, 94)), *ids[4:8], *range(70, 74)]
    defense: Any = channel.defense
    given = [channel.clean(each).to(channel.model.device) for each in (ids, changed)]
    given[1][4:8] = given[0][4:8]  # `reads` is about the defense's own input, and states depend on what came before
    outputs = defense.perturb_batch(given, [Key.derive(0), Key.derive(0)])
    messages = [channel.message(Tokens(each, []), out, 1) for each, out in zip((ids, changed), outputs, strict=True)]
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
