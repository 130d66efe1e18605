"""Theorem 2.5 of the OSNIP paper, measured: the mass outside the orthogonal band, and the coverage rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from scipy.special import betainc
from scipy.stats import binomtest
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from ..._internal.errors import InputError
from ..._internal.printable import counted
from ..._internal.progress import progress_bar
from ..._internal.settings import Settings
from ...keys import seeded_generator
from ...model.served import Model
from ...registry.loading import label
from ...report.lettering import plain
from ...scoring.recovery import Truth
from .defenses import run_context
from .figure import COLUMN, GREY, Analysis, Row, canvas, colour, decimal_ticks, legend_below

BAND_DIRECTIONS = 20_000
LONGEST_CONTEXT = 64
_AT_ONCE = 64
_NOTE = (
    "f(h) is the prediction right after one content-word token in its prompt. α is the share of random directions of "
    "that token's length that keep the KL within δ, as a mean over these tokens. Bands and bars are 95% Wilson "
    "intervals; where no direction hit, only the upper end is drawn."
)
_DELTAS = {"kl_alone": "that token alone protected", "kl_whole": "the whole prompt protected"}


@dataclass(frozen=True)
class Site:
    """A site is one token in one prompt. Each KL is between the predictions for the token that follows it."""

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
        """Return the KL of each random direction, as `[sites, directions]`."""
        return np.stack([site.random for site in self.sites])


def bound(width: int, epsilon: float) -> float:
    """Compute the right side of eq. 10."""
    return 2 * math.exp(-(width - 2) * epsilon**2 / 2)


def mass_outside(width: int, epsilon: float) -> float:
    """Return the share of the sphere with an abs cosine above `epsilon`: cos² follows Beta(1/2, (d - 1)/2)."""
    return float(betainc((width - 1) / 2, 0.5, 1 - epsilon**2))


def rate(hits: np.ndarray) -> tuple[float, float, float]:
    """Return the share of true values, and its Wilson interval."""
    low, high = binomtest(int(hits.sum()), hits.size).proportion_ci(method="wilson")
    return float(hits.mean()), float(low), float(high)


def verdict(hits: np.ndarray, limit: float) -> str:
    """Say whether the coverage rate lies above `limit`, as far as its interval tells."""
    _, low, high = rate(hits)
    return "cannot hold" if limit >= 1 else "holds" if low > limit else "fails" if high <= limit else "is undecided"


def directions(count: int, width: int, generator: np.random.Generator) -> Tensor:
    """Draw `[count, width]` vectors, uniform on the unit sphere."""
    return normalize(torch.from_numpy(generator.standard_normal((count, width), dtype=np.float32)), dim=-1)


@torch.no_grad()
def predictions(model: Model, before: Tensor, candidates: Tensor) -> Tensor:
    """Return the next token's log-probabilities after each candidate, as `[count, vocabulary]`.

    `before` is `[positions, width]`, and `candidates` is `[count, width]`.
    """
    network = model.network
    cache = network.new_cache()
    network.final_states(before[None], cache=cache)
    cache.reorder_cache(torch.zeros(len(candidates), dtype=torch.long, device=network.device))  # recurrent states too
    logits = network.logits(network.final_states(candidates[:, None], cache=cache)[:, 0])[:, : len(model.table)]
    if not logits.isfinite().all():
        raise FloatingPointError(f"the model's logits are not finite in {network.dtype}")
    return logits.log_softmax(-1).cpu()


def measure(defense: Sequence[str], model: str | Path | Model, settings: Settings, count: int) -> Coverage:
    """Take one token from each prompt, and try `count` random directions in its place."""
    context = run_context(defense, model, settings, single=True)
    prompts, served, (plugin,) = context.prompts, context.model, context.defenses
    wire, sites, width = context.wire(plugin), [], served.table.shape[1]
    with progress_bar("Trying directions", len(prompts)) as advance:
        for index, prompt in enumerate(prompts):
            (message,) = wire.send([prompt.text], 0, [index + 1])
            generator = seeded_generator("coverage", settings.seed, prompt.text)
            # Content words, as nothing is learnt from a token that the model can do without.
            content = Truth(prompt, message, context.texts.stop_words).content_tokens
            if places := [at for at in content if 0 < at <= LONGEST_CONTEXT]:
                at, clean = int(generator.choice(places)), served.embed(message.tokens.ids)
                random = wire.rounded(clean[at].norm() * directions(count, width, generator))
                sites.append(_site(served, index + 1, clean[: at + 1], message.embeddings[: at + 1], random))
            advance(1)
    if not sites:
        raise InputError(f"No prompt of '{settings.data}' has a content word after its first token. Give longer ones.")
    # The sphere looks the same from every embedding, so the last one tried stands for all.
    pole, generator = normalize(clean[at], dim=0), seeded_generator("band", settings.seed)
    band = torch.cat([directions(BAND_DIRECTIONS // 20, width, generator) @ pole for _ in range(20)]).abs()
    return Coverage(served.name, label(plugin), str(settings.data), width, sites, band.numpy())


def _site(model: Model, number: int, clean: Tensor, sent: Tensor, random: Tensor) -> Site:
    """Measure one token. `clean` and `sent` are the prompt `[positions, width]`, which ends with that token."""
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


def present(found: Coverage, bare: bool = False) -> Analysis:
    tokens, count = found.random.shape
    title = (
        f"Theorem 2.5, measured on {found.model} (d = {found.width}): {counted(tokens, 'token')} of {found.data} × "
        f"{counted(count, 'direction')}"
    )
    band, coverage = _band_rows(found), _coverage_rows(found)
    figure = canvas(title, _NOTE, (12, 6.2), (COLUMN, 6.2) if bare else None)
    left, right = figure.subplots(2, 1) if bare else figure.subplots(1, 2)
    _draw_band(left, found, band)
    _draw_coverage(right, found, coverage)
    for axes in (left, right):
        decimal_ticks(axes.yaxis)
        axes.grid(alpha=0.25)
        legend_below(axes)
    sites = [
        {name: getattr(site, name) for name in ("prompt", "position", "abs_cos", *_DELTAS)}
        | {"least_random_kl": float(site.random.min()), "median_random_kl": float(np.median(site.random))}
        for site in found.sites
    ]
    tables = {"nullspace": coverage, "nullspace-band": band, "nullspace-tokens": sites}
    return Analysis(figure, title, _NOTE, _findings(found), tables)


def _band_rows(found: Coverage) -> list[Row]:
    rows = []
    for epsilon in np.linspace(0, min(0.95, 5 / found.width**0.5), 26).tolist():
        row = {"epsilon": epsilon, "bound": bound(found.width, epsilon), "exact": mass_outside(found.width, epsilon)}
        sampled = dict(zip(("sampled", "low", "high"), rate(found.band > epsilon), strict=True))
        rows.append(row | sampled | {"directions": found.band.size})
    return rows


def _coverage_rows(found: Coverage) -> list[Row]:
    random, rows = found.random, []
    for delta in sorted({*np.geomspace(0.01, 30, 36).tolist(), *(found.mean(field) for field in _DELTAS)}):
        hits = random <= delta
        row = {"delta": delta, "hits": int(hits.sum()), "directions": hits.size, "tokens_hit": int(hits.any(1).sum())}
        rows.append(row | dict(zip(("alpha", "low", "high"), rate(hits), strict=True)))
    return rows


def _columns(rows: list[Row], *names: str) -> np.ndarray:
    return np.array([[row[name] for row in rows] for name in names])


def _draw_band(axes: Axes, found: Coverage, rows: list[Row]) -> None:
    epsilon, limit, exact, sampled, low, high = _columns(rows, "epsilon", "bound", "exact", "sampled", "low", "high")
    seen, reached = sampled > 0, found.mean("abs_cos")
    axes.plot(epsilon, limit, color=colour(1), linestyle="--", label="the bound 2·exp(−(d−2)ε²/2)")
    axes.plot(epsilon, exact, color=colour(0), label="exact")
    axes.plot(epsilon[seen], sampled[seen], "o", color="black", markersize=3, label=f"of {found.band.size:,} sampled")
    axes.vlines(epsilon[seen], low[seen], high[seen], color="black", linewidth=1)
    axes.plot(epsilon[~seen], high[~seen], "v", color=GREY, markersize=4)
    axes.axvline(reached, color=colour(2), label=plain(f"{found.defense}: mean abs cosine {reached:.3f}", 44))
    axes.set(yscale="log", xlabel="ε", ylabel="directions with abs cosine > ε")


def _draw_coverage(axes: Axes, found: Coverage, rows: list[Row]) -> None:
    delta, alpha, low, high = _columns([row for row in rows if row["delta"] > 0], "delta", "alpha", "low", "high")
    seen, limit, least = alpha > 0, bound(found.width, found.mean("abs_cos")), 0.3 / found.random.size
    axes.plot(delta[seen], alpha[seen], color=colour(0), marker="o", markersize=3, label="coverage rate α")
    axes.fill_between(delta[seen], low[seen], high[seen], color=colour(0), alpha=0.2, linewidth=0)
    axes.plot(delta[~seen], high[~seen], "v", color=GREY, markersize=4, label="no hit: α lies below this")
    axes.set(xscale="log", yscale="log", ylim=(least, 2.5), xlabel="δ: KL in nats", ylabel="coverage rate α")
    needed = f"α must pass {limit:.2g}, the bound at its ε"
    if limit < least:
        needed += ", which is below the axis"
    axes.axhline(limit, color=colour(1), linestyle="--", label=plain(needed, 44))
    for (field, name), line in zip(_DELTAS.items(), ("-", ":"), strict=True):
        kl = found.mean(field)
        axes.axvline(kl, color=colour(2), linestyle=line, label=plain(f"the defense's mean KL, {name}: {kl:.2f}", 44))
    decimal_ticks(axes.xaxis)


def _findings(found: Coverage) -> list[str]:
    epsilon = found.mean("abs_cos")
    limit = bound(found.width, epsilon)
    lines = [
        f"{found.defense} reaches ε = {epsilon:.3f}, where the bound is {limit:.3g} and the exact mass outside the "
        f"band is {mass_outside(found.width, epsilon):.3g}."
    ]
    for field, name in _DELTAS.items():
        hits = found.random <= found.mean(field)
        share, low, high = rate(hits)
        alpha = f"α is below {high:.2g}"
        if hits.any():
            alpha = f"α = {share:.2g} ({low:.2g} to {high:.2g}; from {hits.any(1).sum()} of the {len(hits)} tokens)"
        lines.append(
            f"At its δ = {found.mean(field):.3f} ({name}), {hits.sum():,} of {hits.size:,} directions hit, so {alpha}. "
            f"The condition α > bound {verdict(hits, limit)}."
        )
    alone = [verdict(site.random <= site.kl_alone, bound(found.width, site.abs_cos)) for site in found.sites]
    lines.append(
        f"At each token's own ε and δ (alone), it holds for {alone.count('holds')} of {len(alone)}, "
        f"and is undecided for {alone.count('is undecided')}. "
        "It is sufficient, not necessary: where it fails, the null space may still exist."
    )
    return lines
