"""The two sides of the OSNIP paper's Theorem 2.5: the mass outside the orthogonal band, and the coverage rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import betainc
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from .._internal.errors import InputError
from ..keys import seeded_generator
from ..model.served import Model
from ..registry.loading import label
from .._internal.progress import progress_bar
from ..scoring.intervals import wilson
from ..scoring.recovery import Truth
from .._internal.settings import Settings
from .subjects import stage_for

BAND_DIRECTIONS = 20_000
LONGEST_CONTEXT = 64
_AT_ONCE = 64


@dataclass(frozen=True)
class Site:
    """One token in one prompt. Each KL is between the predictions for the token that follows it."""

    prompt: int
    position: int
    abs_cos: float
    kl_alone: float
    """With the defense's output in place of this token alone."""
    kl_whole: float
    """With the whole prompt protected."""
    random: np.ndarray
    """The KL for each random direction in place of this token alone."""


@dataclass(frozen=True)
class Coverage:
    model: str
    defense: str
    data: str
    width: int
    sites: list[Site]
    band: np.ndarray
    """The abs cosine between an embedding and each of many uniform directions."""

    def mean(self, field: str) -> float:
        return float(np.mean([getattr(site, field) for site in self.sites]))

    @property
    def random(self) -> np.ndarray:
        """`[sites, directions]`."""
        return np.stack([site.random for site in self.sites])


def bound(width: int, epsilon: float) -> float:
    """The right side of eq. 10."""
    return 2 * math.exp(-(width - 2) * epsilon**2 / 2)


def mass_outside(width: int, epsilon: float) -> float:
    """The exact share of the sphere with an abs cosine above `epsilon`, as cos² follows Beta(1/2, (d - 1)/2)."""
    return float(betainc((width - 1) / 2, 0.5, 1 - epsilon**2))


def rate(hits: np.ndarray) -> tuple[float, float, float]:
    """The share of true values, and its Wilson interval."""
    share = float(hits.mean())
    return share, *wilson(share, hits.size)


def verdict(hits: np.ndarray, limit: float) -> str:
    """Whether the coverage rate lies above `limit`, as far as its interval tells."""
    _, low, high = rate(hits)
    return "cannot hold" if limit >= 1 else "holds" if low > limit else "fails" if high <= limit else "is undecided"


def directions(count: int, width: int, generator: np.random.Generator) -> Tensor:
    """`[count, width]`, uniform on the unit sphere."""
    return normalize(torch.from_numpy(generator.standard_normal((count, width), dtype=np.float32)), dim=-1)


@torch.no_grad()
def predictions(model: Model, before: Tensor, candidates: Tensor) -> Tensor:
    """`[count, vocabulary]`: log-probabilities after `before` `[positions, width]` and each of `[count, width]`."""
    network = model.network
    cache = network.new_cache()
    network.final_states(before[None], cache=cache)
    cache.batch_repeat_interleave(len(candidates))
    logits = network.logits(network.final_states(candidates[:, None], cache=cache)[:, 0])[:, : len(model.table)]
    if not logits.isfinite().all():
        raise FloatingPointError(f"the model's logits are not finite in {network.dtype}")
    return logits.log_softmax(-1).cpu()


def measure(defense: Sequence[str], model: str | Path | Model, settings: Settings, count: int) -> Coverage:
    """One token from each prompt, and `count` random directions for each."""
    context = stage_for(defense, model, settings, single=True)
    prompts, served, (plugin,) = context.prompts, context.model, context.defenses
    channel, sites, width = context.channel(plugin), [], served.table.shape[1]
    with progress_bar("Trying directions", len(prompts)) as advance:
        for index, prompt in enumerate(prompts):
            (message,) = channel.send([prompt.text], 0, [index + 1])
            generator = seeded_generator("coverage", settings.seed, prompt.text)
            # Content words, as nothing is learnt from a token that the model can do without.
            content = Truth(prompt, message, context.texts.stop_words).content_tokens
            if places := [at for at in content if 0 < at <= LONGEST_CONTEXT]:
                at, clean = int(generator.choice(places)), served.embed(message.tokens.ids)
                random = channel.rounded(clean[at].norm() * directions(count, width, generator))
                sites.append(_site(served, index + 1, clean[: at + 1], message.embeddings[: at + 1], random))
            advance(1)
    if not sites:
        raise InputError(f"No prompt of '{settings.data}' has a content word after its first token. Give longer ones.")
    # The sphere looks the same from every embedding, so the last one tried stands for all.
    pole, generator = normalize(clean[at], dim=0), seeded_generator("band", settings.seed)
    band = torch.cat([directions(BAND_DIRECTIONS // 20, width, generator) @ pole for _ in range(20)]).abs()
    return Coverage(served.name, label(plugin), str(settings.data), width, sites, band.numpy())


def _site(model: Model, number: int, clean: Tensor, sent: Tensor, random: Tensor) -> Site:
    """`clean` and `sent` are the prompt `[positions, width]`, up to and with the token in question."""
    prefix = model.embed(model.tokenizer.prefix)
    before = torch.cat([prefix, clean[:-1]])
    expected = predictions(model, before, clean[-1:])

    def kl(context: Tensor, candidates: Tensor) -> Tensor:
        return (expected.exp() * (expected - predictions(model, context, candidates))).sum(-1).clamp(min=0)

    return Site(
        prompt=number,
        position=len(clean) - 1,
        abs_cos=min(1.0, abs(float(cosine_similarity(clean[-1], sent[-1], dim=0)))),
        kl_alone=float(kl(before, sent[-1:])),
        kl_whole=float(kl(torch.cat([prefix, sent[:-1]]), sent[-1:])),
        random=torch.cat([kl(before, part) for part in random.split(_AT_ONCE)]).numpy(),
    )
