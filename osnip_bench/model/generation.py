"""Greedy generation from embeddings. It ignores a checkpoint's own sampling and penalty defaults."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .._internal.errors import InputError
from .network import Network
from .tokenizer import Tokenizer

_SLOT = "\ue000private\ue000"
_DATE = "26 Jul 2024"  # Llama 3's template would print today's, and change the result daily


@dataclass(frozen=True)
class Frame:
    """The public tokens around a private text: the chat template or else the BOS, and any instruction."""

    head: list[int]
    tail: list[int]

    @classmethod
    def around(cls, tokenizer: Tokenizer, before: str = "", after: str = "") -> "Frame":
        hf = tokenizer.hf
        if not hf.chat_template:
            return cls(tokenizer.prefix + tokenizer.encode(before), tokenizer.encode(after))
        parts = template_around(tokenizer, before, after)
        head, tail = (hf(part, add_special_tokens=False)["input_ids"] for part in parts)
        return cls(head, tail)

    def room(self, context_length: int, new_tokens: int) -> int:
        """How many tokens the private text may have."""
        room = context_length - len(self.head) - len(self.tail) - new_tokens
        if room < 1:
            raise InputError(f"{new_tokens} new tokens leave no room for a prompt in a context of {context_length}.")
        return room


def template_around(tokenizer: Tokenizer, before: str, after: str) -> tuple[str, str]:
    """The public texts on either side of a private one, with the chat template if there is one."""
    if not tokenizer.hf.chat_template:
        return before, after
    turn = [{"role": "user", "content": before + _SLOT + after}]
    text = tokenizer.hf.apply_chat_template(
        turn, tokenize=False, add_generation_prompt=True, enable_thinking=False, date_string=_DATE
    )
    if text.count(_SLOT) != 1:
        raise InputError(f"The chat template shows the user's turn {text.count(_SLOT)} times, not once.")
    head, tail = text.split(_SLOT)
    return head, tail


@torch.no_grad()
def generate(
    network: Network, prompts: Sequence[Tensor], new_tokens: int, stop: Collection[int], vocabulary: int
) -> list[list[int]]:
    """For each prompt `[positions, width]`, up to `new_tokens` ids below `vocabulary`, without the stopping one."""
    if not prompts:
        return []
    # Padding goes on the left, so that every prompt's next token comes from the last column.
    inputs = pad_sequence([prompt.flip(0) for prompt in prompts], batch_first=True).flip(1)
    lengths = torch.tensor([len(prompt) for prompt in prompts])
    mask = (torch.arange(inputs.shape[1]).flip(0) < lengths[:, None]).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache, running = network.new_cache(), set(range(len(prompts)))
    generated: list[list[int]] = [[] for _ in prompts]
    for _ in range(new_tokens):
        states = network.final_states(inputs, attention_mask=mask, position_ids=positions, cache=cache)
        logits = network.logits(states[:, -1])[:, :vocabulary]
        if logits.isnan().any():
            raise FloatingPointError(f"the model's logits are NaN in {network.dtype}")
        chosen = logits.argmax(-1)
        for row, token in enumerate(chosen.tolist()):
            if token in stop:
                running.discard(row)
            elif row in running:
                generated[row].append(token)
        if not running:
            break
        inputs = network.hf.get_input_embeddings()(chosen[:, None].to(network.device))
        mask, positions = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1), positions[:, -1:] + 1
    return generated
