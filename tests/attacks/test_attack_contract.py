"""Every registered attack, present and future, must keep the contract. A new one runs with its default options."""

import pytest
import torch
from attack_checks import RandomWords, SomeRandomWords, attacked

from osnip_bench import Model
from osnip_bench.registry.entry_points import installed
from osnip_bench.testing import check_attack

QUICKER = {
    "bayes": ":tokens=500",
    "beam": ":width=2,candidates=32",
    "context": ":words=500",
    "dictionary": ":secrets=4,keys=2",
    "inverter": ":tokens=1500",
    "sequence": ":tokens=2048,hidden=16,steps=10",
    "vocab-match": ":layer=1",
}


def continue_pattern(model, prompts, new_tokens):
    """Write what followed the longest earlier match of each prompt's ending, as a trained model does."""
    answers = []
    for prompt in prompts:
        text = "".join(map(chr, torch.cdist(prompt, model.table).argmin(1).tolist()))
        ending = next(text[start:] for start in range(1, len(text) + 1) if text[start:] in text[:-1])
        answers.append([ord(token) for token in text[text.index(ending) + len(ending) :][:new_tokens]])
    return answers


@pytest.mark.parametrize("name", list(installed("attack")))
def test_it_keeps_the_contract(name, tiny_model, monkeypatch):
    if name == "echo":  # a model with random weights cannot repeat what it reads
        monkeypatch.setattr(Model, "generate", continue_pattern)
    check_attack(name + QUICKER.get(name, ""), tiny_model)


@pytest.mark.parametrize(
    ("attack", "defense"),
    [
        ("bayes", SomeRandomWords()),
        ("codebook:key=oracle", "gaussian"),
        ("inverter:hidden=16,steps=5,tokens=1000", "gaussian:scale=2"),
        ("norm", "gaussian"),
    ],
)
def test_the_batch_size_changes_nothing(tiny_model, attack, defense):
    one, many = (attacked(tiny_model, defense, attack, batch_size=size, save_samples=True)[1] for size in (1, 16))
    assert len(one.samples) == 16 and one.samples == many.samples


@pytest.mark.parametrize(
    ("attack", "defense", "kinds"),
    [
        ("bayes", "gaussian", "text"),
        ("beam", RandomWords(), "embedding and resized"),
        ("codebook", RandomWords(), "embedding"),
        ("inverter", RandomWords(), "embedding"),
        ("norm", RandomWords(), "embedding"),
    ],
)
def test_another_kind_of_defense_reads_not_applicable(tiny_model, attack, defense, kinds):
    control, record = attacked(tiny_model, defense, attack, limit=2)
    assert (control.status, record.status) == ("ok", "not_applicable")
    assert record.reason.startswith(f"It applies to {kinds} ")
