"""One token and its neighbours under many keys: Figure 5 of the OSNIP paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from matplotlib.axes import Axes
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ..._internal.errors import InputError
from ..._internal.settings import Settings
from ...data.prompts import is_unicode
from ...model.served import Model
from ...registry.loading import label
from ...report.lettering import plain
from .defenses import run_context
from .figure import PAGE, Analysis, Row, canvas, colour, legend_below, marker

_NOTE = (
    "The other tokens are the first one's nearest in the vocabulary. Spread is the mean distance between two keys' "
    "outputs, over the embedding's length. Told apart: the share of half the keys' outputs that lie nearest to their "
    "own token's mean under the other half. Both use all dimensions; each panel has its own PCA, which can hide "
    "most of the spread."
)
_COLUMNS = 3


@dataclass(frozen=True)
class Clouds:
    model: str
    tokens: list[str]
    """The chosen token, then its neighbours."""
    clean: Tensor
    """`[tokens, width]`."""
    sent: dict[str, Tensor]
    """For each defense, `[tokens, keys, width]`."""


def measure(
    defenses: Sequence[str], model: str | Path | Model, settings: Settings, word: str, neighbours: int, keys: int
) -> Clouds:
    context = run_context(defenses, model, settings)
    served = context.model
    token = _token_of(served, word)
    nearness = cosine_similarity(served.table, served.table[token])
    nearness[token] = torch.inf
    ids = nearness.argsort(descending=True, stable=True)[: 1 + neighbours].tolist()
    sent = {}
    for defense in context.defenses:
        wire = context.wire(defense)
        clouds = [
            wire.perturb([[token_id]] * keys, [wire.key(str(token_id), number) for number in range(keys)])
            for token_id in ids
        ]
        sent[label(defense)] = torch.stack([torch.cat(cloud) for cloud in clouds])
    return Clouds(served.name, [served.tokenizer.decode([token_id]) for token_id in ids], served.embed(ids), sent)


def spread(sent: Tensor, clean: Tensor) -> Tensor:
    """Return the mean distance between two keys' outputs over the embedding's length, as `[tokens]`."""
    return torch.stack([torch.pdist(cloud).mean() for cloud in sent]) / clean.norm(dim=1)


def told_apart(sent: Tensor) -> Tensor:
    """Return how often an output can be traced to its token, as `[tokens]`.

    That is the share of the later keys' outputs that are nearest to their token's mean under the earlier keys.
    """
    known, fresh = sent.double().chunk(2, dim=1)
    nearest = torch.cdist(fresh, known.mean(1)[None]).argmin(-1)
    return (nearest == torch.arange(len(sent))[:, None]).double().mean(1)


def principal_plane(points: Tensor) -> tuple[Tensor, list[float]]:
    """Project `[count, width]` to `[count, 2]`, and give the share of the variance along each of the two axes."""
    centred = points.double() - points.double().mean(0)
    _, singular, axes = torch.linalg.svd(centred, full_matrices=False)
    axes = axes[:2] * axes[:2].gather(1, axes[:2].abs().argmax(1, keepdim=True)).sign()  # the same on every machine
    return centred @ axes.T, (singular[:2] ** 2 / (singular**2).sum()).nan_to_num().tolist()


def present(found: Clouds, bare: bool = False) -> Analysis:
    tokens, keys, _ = next(iter(found.sent.values())).shape
    title = f"Outputs under many keys, measured on {found.model}: {tokens} tokens × {keys:,} keys"
    panels = 1 + len(found.sent)
    lines = -(-panels // _COLUMNS)
    figure = canvas(title, _NOTE, (12.5, 1.1 + 4.4 * lines), (PAGE, 3 * lines) if bare else None)
    wrap, heading = (34, "small") if bare else (45, "medium")
    first, *others = (figure.add_subplot(lines, min(panels, _COLUMNS), 1 + place) for place in range(panels))

    plane = _plane(first, torch.cat([found.clean[:1], *(sent[0] for sent in found.sent.values())]))
    first.set_title(plain(f"“{found.tokens[0]}” under each defense", wrap), fontsize=heading)
    first.scatter(float(plane[0, 0]), float(plane[0, 1]), marker="*", s=160, color="black", label="its embedding")
    points = [_point("token", "", found.tokens[0], None, plane[0])]
    for number, (name, cloud) in enumerate(zip(found.sent, plane[1:].split(keys), strict=True)):
        _scatter(first, cloud, number, name)
        points += [_point("token", name, found.tokens[0], key, point) for key, point in enumerate(cloud)]

    rows, findings = [], []
    for axes, (name, sent) in zip(others, found.sent.items(), strict=True):
        spreads, shares = spread(sent, found.clean), told_apart(sent)
        cosines = cosine_similarity(sent, found.clean[:, None], dim=-1).mean(1)
        for number, cloud in enumerate(_plane(axes, sent.flatten(0, 1)).split(keys)):
            token = found.tokens[number]
            _scatter(axes, cloud, number, f"“{token}”")
            points += [_point("neighbours", name, token, key, point) for key, point in enumerate(cloud)]
            measured = {"cosine": cosines, "spread": spreads, "told_apart": shares}
            rows.append(
                {"defense": name, "token": token, "keys": keys} | {k: float(v[number]) for k, v in measured.items()}
            )
        axes.set_title(
            f"{plain(name, wrap)}\nspread {spreads.mean():.2f}, told apart {shares.mean():.1%}", fontsize=heading
        )
        findings.append(
            f"{name}: two keys' outputs lie {spreads.mean():.2f} embedding lengths apart. With no key, "
            f"{shares.mean():.1%} of {tokens * (keys // 2):,} outputs are traced to the right one of {tokens} "
            f"neighbouring tokens (chance: {1 / tokens:.1%})."
        )
    for axes in (first, *others):
        legend_below(axes, 1 if axes is first else 2 if bare else 3)
    return Analysis(figure, title, _NOTE, findings, {"keys": rows, "keys-points": points})


def _token_of(model: Model, word: str) -> int:
    if not word or not is_unicode(word):
        raise InputError("--token is empty or is not valid Unicode. Give a common word.")
    for spelling in (f" {word}", word):  # as in running text, if the vocabulary has that
        if len(ids := model.tokenizer.encode(spelling)) == 1:
            return ids[0]
    raise InputError(f"--token '{word}' is {len(ids)} tokens of {model.name}, not one. Give a more common word.")


def _plane(axes: Axes, points: Tensor) -> Tensor:
    plane, shares = principal_plane(points)
    axes.set(xlabel=f"PC 1 ({shares[0]:.0%} of the variance)", ylabel=f"PC 2 ({shares[1]:.0%})")
    axes.set_aspect("equal", adjustable="datalim")
    return plane


def _scatter(axes: Axes, cloud: Tensor, number: int, name: str) -> None:
    x, y = cloud.T.numpy()
    axes.scatter(x, y, s=14, color=colour(number), marker=marker(number), alpha=0.7, lw=0, label=plain(name, 36))


def _point(panel: str, defense: str, token: str, key: int | None, point: Tensor) -> Row:
    x, y = (round(value, 4) for value in point.tolist())
    return {"panel": panel, "defense": defense, "token": token, "key": key, "pc1": x, "pc2": y}
