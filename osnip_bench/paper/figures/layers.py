"""How near the states of a protected prompt come to the clean ones: Figures 3 and 7 of the OSNIP paper."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from ..._internal.errors import InputError
from ..._internal.printable import counted
from ..._internal.progress import progress_bar
from ..._internal.settings import Settings
from ...data.prompts import is_unicode
from ...keys import seeded_generator
from ...model.generation import Frame
from ...model.network import Network
from ...model.served import Model
from ...registry.loading import label
from ...report.lettering import plain
from .defenses import run_context
from .figure import GREY, PAGE, Analysis, Row, canvas, colour, legend_below, marker

CONDITIONS = ("defense", "noise", "random_tokens")
MOST_TOKENS = 256
_LABELLED_TOKENS = 64
EMBEDDING, BLOCK = "embedding", "block_output"
Point = tuple[int, str]
"""A layer, from 1, and a probe. The input is (0, EMBEDDING)."""

# For each family, its modules and the probes that each one's output holds, in equal parts.
_FAMILIES = (
    {
        "input_layernorm": ("input_norm",),
        "self_attn.q_proj": ("q",),
        "self_attn.k_proj": ("k",),
        "self_attn.v_proj": ("v",),
        "self_attn.o_proj": ("attention_output",),
        "post_attention_layernorm": ("post_attention_norm",),
        "mlp": ("mlp_output",),
    },
    {
        "ln_1": ("input_norm",),
        "attn.c_attn": ("q", "k", "v"),
        "attn.c_proj": ("attention_output",),
        "ln_2": ("post_attention_norm",),
        "mlp": ("mlp_output",),
    },
)


@torch.no_grad()
def activations(network: Network, embeddings: Tensor) -> tuple[dict[Point, Tensor], Tensor]:
    """Run `[positions, width]`, and return each point's `[positions, its width]` by depth, and the final states.

    The points inside a block are the seven of the paper's appendix D.3.
    """
    found = {(0, EMBEDDING): embeddings}

    def keep(layer: int, probes: tuple[str, ...], _module: Any, _inputs: Any, output: Any) -> None:
        whole = (output if isinstance(output, Tensor) else output[0]).to("cpu", torch.float32, copy=True)
        for probe, part in zip(probes, whole.reshape(len(embeddings), -1).chunk(len(probes), -1), strict=True):
            found[layer, probe] = part

    modules = _inner_modules(network) | {"": (BLOCK,)}
    with ExitStack() as hooks:
        for layer, block in enumerate(network.blocks, 1):
            for path, probes in modules.items():
                hooks.enter_context(block.get_submodule(path).register_forward_hook(partial(keep, layer, probes)))
        final = network.final_states(embeddings[None])[0]
    return found, final


def _inner_modules(network: Network) -> dict[str, tuple[str, ...]]:
    shared = set.intersection(*({name for name, _ in block.named_modules()} for block in network.blocks))
    # GPTBigCode has GPT-2's names, but its queries are wider than its keys and values.
    if getattr(network.config, "multi_query", False):
        return {}
    return next((dict(family) for family in _FAMILIES if family.keys() <= shared), {})


@dataclass(frozen=True)
class Trajectories:
    model: str
    defense: str
    keys: int
    points: list[Point]
    tokens: list[str]
    phases: np.ndarray
    """For each token: prompt, template or generated."""
    cosines: dict[str, np.ndarray]
    """For each condition, `[points, tokens]`: the cosine with the clean activation, as a mean over the keys."""
    agreement: dict[str, float]
    """For each condition, the share of the generated tokens that are still the model's first choice."""
    cautions: list[str]

    def rows(self, *probes: str) -> list[int]:
        return [row for row, (_, probe) in enumerate(self.points) if probe in probes]

    def by_layer(self, condition: str, phase: str) -> np.ndarray:
        """Return the mean over one phase's tokens, at the input and after each block, as `[1 + layers]`."""
        return self.cosines[condition][self.rows(EMBEDDING, BLOCK)][:, self.phases == phase].mean(1)


def matched_noise(clean: Tensor, sent: Tensor, generator: np.random.Generator) -> Tensor:
    """Move each row of `clean` `[tokens, width]` in a random direction, as far as the defense did (eq. 26)."""
    noise = torch.from_numpy(generator.standard_normal(tuple(clean.shape), dtype=np.float32))
    return clean + normalize(noise, dim=-1) * (sent - clean).norm(dim=-1, keepdim=True)


@torch.no_grad()
def measure(
    defense: Sequence[str],
    model: str | Path | Model,
    settings: Settings,
    text: str,
    new_tokens: int,
    keys: int,
    template: bool,
) -> Trajectories:
    if not text.strip() or not is_unicode(text):
        raise InputError("--text is empty or is not valid Unicode. Give a prompt.")
    context = run_context(defense, model, settings, single=True, own_text=True)
    served, (plugin,) = context.model, context.defenses
    frame = Frame.around(served.tokenizer) if template else Frame(served.tokenizer.prefix, [])
    ids = served.tokenizer.after(frame.head).encode(text)
    room = min(MOST_TOKENS, frame.room(served.context_length, new_tokens))
    if len(ids) > room:
        raise InputError(f"--text has {len(ids):,} tokens, and at most {room} fit. Give a shorter one.")
    wire = context.wire(plugin)
    (answer,) = served.generate([served.embed(frame.head + ids + frame.tail)], new_tokens, stop=False)
    head, clean, rest = served.embed(frame.head), served.embed(ids), served.embed(frame.tail + answer)
    reference, _ = activations(served.network, torch.cat([head, clean, rest]))

    def compare(prompt: Tensor) -> tuple[np.ndarray, float]:
        found, final = activations(served.network, torch.cat([head, prompt, rest]))
        cosines = torch.stack([cosine_similarity(found[point], reference[point]) for point in reference])
        if not cosines.isfinite().all():
            raise FloatingPointError(f"the model's activations are not finite in {served.dtype}")
        choices = served.network.logits(final[-new_tokens - 1 : -1])[:, : len(served.tokenizer)].argmax(-1)
        return cosines[:, len(head) :].numpy(), float(np.mean(choices.cpu().numpy() == answer))

    draws: dict[str, list[tuple[np.ndarray, float]]] = {condition: [] for condition in CONDITIONS}
    with progress_bar("Following the states", keys) as advance:
        for key in range(keys):
            sent, generator = wire.send([text], key)[0].embeddings, seeded_generator("layers", settings.seed, key)
            noisy = wire.rounded(matched_noise(clean, sent, generator))
            unrelated = served.embed(generator.integers(len(served.table), size=len(ids)))
            for condition, prompt in zip(CONDITIONS, (sent, noisy, unrelated), strict=True):
                draws[condition].append(compare(prompt))
            advance(1)
    return Trajectories(
        model=served.name,
        defense=label(plugin),
        keys=keys,
        points=list(reference),
        tokens=[served.tokenizer.decode([token]) for token in ids + frame.tail + answer],
        phases=np.repeat(["prompt", "template", "generated"], [len(ids), len(frame.tail), len(answer)]),
        cosines={name: np.mean([cosines for cosines, _ in seen], axis=0) for name, seen in draws.items()},
        agreement={name: float(np.mean([share for _, share in seen])) for name, seen in draws.items()},
        cautions=[flag.message for flag in plugin.flags([])] if frame.head != served.tokenizer.prefix else [],
    )


def present(found: Trajectories, bare: bool = False) -> Analysis:
    names = dict(zip(CONDITIONS, (found.defense, "noise of the same size", "random tokens"), strict=True))
    inner = [row for row, (_, probe) in enumerate(found.points) if probe != BLOCK]
    probed = len(inner) > 1
    title = (
        f"Clean against perturbed states, measured on {found.model}: 1 prompt of "
        f"{counted(int(sum(found.phases == 'prompt')), 'token')}, {sum(found.phases == 'generated')} generated, "
        f"{counted(found.keys, 'key')}"
    )
    note = (
        "Each layer of a heatmap has seven rows, from the bottom: input norm, Q, K, V, attention output, "
        "post-attention norm, MLP output."
        if probed
        else "This architecture's inner modules are not known, so the heatmaps show block outputs alone."
    ) + (
        " Only the prompt is perturbed, and every condition is followed by the clean greedy answer. Random tokens in "
        "place of the prompt show what cosine unrelated states reach."
    )
    figure = canvas(title, note, (12, 9.5), (PAGE, 6) if bare else None)
    (left, right), maps = figure.subplots(2, 2, height_ratios=(1, 1.5))
    _draw_lines(left, right, found, names)
    for axes, condition in zip(maps, CONDITIONS, strict=False):
        image = _draw_map(
            axes, found, found.cosines[condition][inner if probed else found.rows(EMBEDDING, BLOCK)], bare
        )
        axes.set_title(plain(names[condition], 45), fontsize="medium")
    figure.colorbar(image, ax=maps, label="cosine with the clean activation", extend="min", aspect=30, pad=0.01)
    findings = []
    for condition, name in names.items():
        prompt = found.by_layer(condition, "prompt")
        findings.append(
            f"{name}: the prompt's cosine is {prompt[0]:.2f} at the input, {prompt[1]:.2f} after block 1 and "
            f"{prompt[-1]:.2f} after the last; {found.agreement[condition]:.0%} of the generated tokens stay the "
            "first choice."
        )
    return Analysis(figure, title, note, findings + found.cautions, _tables(found))


def _draw_lines(by_layer: Axes, by_token: Axes, found: Trajectories, names: dict[str, str]) -> None:
    for number, (condition, name) in enumerate(names.items()):
        style: dict[str, Any] = {"color": colour(number), "marker": marker(number), "markersize": 3, "linewidth": 1.2}
        by_layer.plot(found.by_layer(condition, "prompt"), label=plain(name, 50), **style)
        by_layer.plot(found.by_layer(condition, "generated"), color=colour(number), linestyle="--", linewidth=1)
        by_token.plot(found.cosines[condition][found.rows(BLOCK)].mean(0), **style)
    by_layer.set_title("Prompt (solid) and generated (dashed)", fontsize="medium")
    by_layer.set_xlabel("layer (0 is the input)")
    legend_below(by_layer)
    by_token.set_title("Mean over the layers", fontsize="medium")
    by_token.set_xlabel("position: " + " | ".join(dict.fromkeys(found.phases)))
    _mark_phases(by_token, found, GREY)
    for axes in (by_layer, by_token):
        axes.set(ylabel="cosine of block outputs", ylim=(min(0, axes.get_ylim()[0]), 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.25)


def _draw_map(axes: Axes, found: Trajectories, cosines: np.ndarray, bare: bool) -> AxesImage:
    """Draw `cosines` `[rows, tokens]`, which holds the input, then equally many rows for each layer."""
    layers, count = found.points[-1][0], len(found.tokens)
    tall = np.concatenate([cosines[:1].repeat((len(cosines) - 1) // layers, axis=0), cosines[1:]])
    extent = (-0.5, count - 0.5, -0.5, layers + 0.5)
    image = axes.imshow(
        tall, "viridis", aspect="auto", interpolation="none", vmin=0, vmax=1, origin="lower", extent=extent
    )
    if count <= (_LABELLED_TOKENS // 3 if bare else _LABELLED_TOKENS):
        axes.set_xticks(range(count), [plain(token)[:16] for token in found.tokens], rotation=90, fontsize=7)
    else:
        axes.set_xlabel("position")
    axes.set_ylabel("layer (0 is the input)")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    _mark_phases(axes, found, "white")
    return image


def _mark_phases(axes: Axes, found: Trajectories, shade: str) -> None:
    for last in np.flatnonzero(found.phases[:-1] != found.phases[1:]):
        axes.axvline(last + 0.5, color=shade, linewidth=1)


def _tables(found: Trajectories) -> dict[str, list[Row]]:
    def means(row: int, columns: np.ndarray | int) -> Row:
        return {name: round(float(cosines[row, columns].mean()), 4) for name, cosines in found.cosines.items()}

    by_phase = [
        {"layer": layer, "probe": probe, "phase": phase} | means(row, found.phases == phase)
        for row, (layer, probe) in enumerate(found.points)
        for phase in dict.fromkeys(found.phases)
    ]
    by_token = [
        {"layer": layer, "probe": probe, "position": place, "token": token, "phase": found.phases[place]}
        | means(row, place)
        for row, (layer, probe) in enumerate(found.points)
        for place, token in enumerate(found.tokens)
    ]
    return {"layers": by_phase, "layers-tokens": by_token}
