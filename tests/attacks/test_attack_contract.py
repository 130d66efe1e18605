"""Every registered attack, present and future, must keep the contract. A new one runs with its default options."""

import pytest

from osnip_bench.registry.entry_points import installed
from osnip_bench.testing import check_attack

QUICKER = {
    "bayes": ":tokens=500",
    "beam": ":width=2,candidates=32",
    "context": ":words=500",
    "dictionary": ":secrets=4,keys=2",
    "echo": ":budget=0.2",
    "inverter": ":tokens=1500",
    "sequence": ":tokens=2048,hidden=16,steps=10",
    "vocab-match": ":layer=1",
}


@pytest.mark.parametrize("name", list(installed("attack")))
def test_it_keeps_the_contract(name, tiny_model):
    # A random model cannot repeat what it reads.
    check_attack(name + QUICKER.get(name, ""), tiny_model, recovers=0 if name == "echo" else 0.9)
