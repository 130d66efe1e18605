"""The claims that the numbers behind the figures can test."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from verdicts import FAILED, HELD, Claim, within

from osnip_bench.records.schema import Estimate


def figure_claims(folder: Path) -> list[Claim]:
    return [claim for group in (_training, _layers, _keys, _nullspace) for claim in group(folder)]


def _training(folder: Path) -> Iterator[Claim]:
    log = pd.read_csv(folder / "training.csv").query("encryptor == 'paper'")
    first, peak, last = log.loss.iloc[0], log.loss.max(), log.loss.iloc[-1]
    yield Claim(
        "The loss first rises, and then falls (test: its peak is above its start, and twice its end)",
        "Figures 2, 8",
        "Two phases",
        f"{first:.2f}, then {peak:.2f}, then {last:.2f}. The penalties' weights rise at first, by design",
        f"{log.step.max():,} steps of `paper`",
        HELD if peak > max(first, 2 * last) else FAILED,
    )


def _layers(folder: Path) -> Iterator[Claim]:
    rows = pd.read_csv(folder / "layers.csv").query("phase == 'prompt' and probe in ['embedding', 'block_output']")
    first, last = rows.iloc[0], rows.iloc[-1]
    yield Claim(
        "The model recovers from OSNIP, and not from noise (test: the last layer's cosine passes 0.8)",
        "Figures 3, 7",
        "Recovery, against collapse",
        f"OSNIP {first.defense:.2f} to {last.defense:.2f}; noise {first.noise:.2f} to {last.noise:.2f}",
        "1 prompt",
        HELD if last.defense > 0.8 > last.noise else FAILED,
    )


def _keys(folder: Path) -> Iterator[Claim]:
    rows = pd.read_csv(folder / "keys.csv")
    means = rows.groupby("defense")[["spread", "told_apart"]].mean()
    full, bare = (means.loc[f"osnip:checkpoint={name}"] for name in ("narrow-key", "no-diversity"))
    yield Claim(
        "The diversity loss spreads a token's outputs (test: over twice as wide)",
        "Figure 5",
        "A cloud, against a point",
        f"A spread of {full.spread:.2f} against {bare.spread:.2f}, on the fast recipe. "
        f"{full.told_apart:.0%} of the outputs still lie nearest to their own token's cloud",
        f"{rows.token.nunique()} tokens × {rows['keys'].max()} keys",
        HELD if full.spread > 2 * bare.spread else FAILED,
    )


def _nullspace(folder: Path) -> Iterator[Claim]:
    band, coverage, tokens = (pd.read_csv(folder / f"nullspace{part}.csv") for part in ("-band", "", "-tokens"))
    above = int((band.low > band.bound).sum())
    yield Claim(
        "Few directions lie outside the orthogonal band",
        "Theorem 2.5",
        "At most 2·exp(−(d−2)ε²/2)",
        f"Above the bound at {above} of {len(band)} values of ε",
        f"{band.directions.max():,} directions",
        FAILED if above else HELD,
    )
    # Both are read at the nearest row that favours the paper: a wider band, and a wider tolerance.
    epsilon, delta = tokens.abs_cos.mean(), max(tokens.kl_alone.mean(), tokens.kl_whole.mean())
    bound = band[band.epsilon >= epsilon].bound.iloc[0]
    rate = coverage[coverage.delta >= 0.999 * delta].iloc[0]
    yield Claim(
        "The theorem's condition is met, so the null space is ubiquitous (test: at the encryptor's own ε and δ)",
        "Theorem 2.5",
        "The coverage rate α is above the bound. The paper does not measure α",
        f"α is {rate.alpha:.2%} ({rate.low:.2%} to {rate.high:.2%}) at δ = {delta:.2f}, against a bound of {bound:.0%} "
        "or more. The condition is sufficient, not necessary",
        f"{len(tokens)} tokens, {rate.directions:,.0f} directions",
        within(Estimate(value=rate.alpha, low=rate.low, high=rate.high), low=bound),
        "In part, the width: the bound falls exponentially with d, which is 576 here and at least 2,048 in the paper. "
        "α was not measured on a wider model.",
    )
