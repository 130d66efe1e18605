"""Theorem 2.5 of the OSNIP paper beside what a model does. `coverage` measures it."""

import numpy as np
from matplotlib.axes import Axes

from ..report.captions import counted
from .canvas import GREY, canvas, colour, decimal_ticks, plain
from .coverage import Coverage, bound, mass_outside, rate, verdict
from .output import Analysis, Row

_NOTE = (
    "f(h) is the prediction right after one content-word token in its prompt. α is the share of random directions of "
    "that token's length that keep the KL within δ, as a mean over these tokens. Bands and bars are 95% Wilson "
    "intervals; where no direction hit, only the upper end is drawn."
)
_DELTAS = {"kl_alone": "that token alone protected", "kl_whole": "the whole prompt protected"}


def present(found: Coverage) -> Analysis:
    tokens, count = found.random.shape
    title = (
        f"Theorem 2.5, measured on {found.model} (d = {found.width}): {counted(tokens, 'token')} of {found.data} × "
        f"{counted(count, 'direction')}"
    )
    band, coverage = _band_rows(found), _coverage_rows(found)
    figure = canvas(title, _NOTE, 12, 6.2)
    left, right = figure.subplots(1, 2)
    _draw_band(left, found, band)
    _draw_coverage(right, found, coverage)
    for axes in (left, right):
        decimal_ticks(axes.yaxis)
        axes.grid(alpha=0.25)
        axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False)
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
    axes.axvline(reached, color=colour(2), label=plain(f"{found.defense}: mean abs cosine {reached:.3f}", 80))
    axes.set(yscale="log", xlabel="ε", ylabel="share of directions with abs cosine above ε")


def _draw_coverage(axes: Axes, found: Coverage, rows: list[Row]) -> None:
    delta, alpha, low, high = _columns([row for row in rows if row["delta"] > 0], "delta", "alpha", "low", "high")
    seen, limit, least = alpha > 0, bound(found.width, found.mean("abs_cos")), 0.3 / found.random.size
    axes.plot(delta[seen], alpha[seen], color=colour(0), marker="o", markersize=3, label="coverage rate α")
    axes.fill_between(delta[seen], low[seen], high[seen], color=colour(0), alpha=0.2, linewidth=0)
    axes.plot(delta[~seen], high[~seen], "v", color=GREY, markersize=4, label="no hit: α lies below this")
    axes.set(xscale="log", yscale="log", ylim=(least, 2.5), xlabel="δ: KL in nats", ylabel="coverage rate α")
    needed = f"α must pass {limit:.2g}, the bound at the defense's ε" + ", which is below the axis" * (limit < least)
    axes.axhline(limit, color=colour(1), linestyle="--", label=needed)
    for (field, name), line in zip(_DELTAS.items(), ("-", ":"), strict=True):
        kl = found.mean(field)
        axes.axvline(kl, color=colour(2), linestyle=line, label=f"the defense's mean KL, {name}: {kl:.2f}")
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
    own = [verdict(site.random <= site.kl_alone, bound(found.width, site.abs_cos)) for site in found.sites]
    lines.append(
        f"At each token's own ε and δ (alone), it holds for {own.count('holds')} of {len(own)}, and is undecided for "
        f"{own.count('is undecided')}. It is sufficient, not necessary: where it fails, the null space may still exist."
    )
    return lines
