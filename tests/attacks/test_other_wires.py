"""The attacks on splits and on resized wires."""

import pytest
import tiny
import torch
from merging import Merge
from torch.nn.functional import normalize

from osnip_bench import Model, run
from osnip_bench.attacks._shared import split_matching
from osnip_bench.attacks.pursuit import pursue
from osnip_bench.registry import loading
from osnip_bench.scaffold.package import Package
from osnip_bench.testing import check_defense


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_vocab_match_reads_every_token_of_a_plain_split(tmp_path, architecture):
    model = Model(tiny.build(tmp_path, architecture, num_hidden_layers=4), "cpu", "float32")
    _, *splits = run("split:layer=1+3", "vocab-match:layer=1", model=model, limit=2, wire_dtype="bfloat16", out=None)
    assert [(record.status, record.value("top1")) for record in splits] == [("ok", 1)] * 2


def test_a_spent_budget_is_reported(tiny_model, monkeypatch):
    monkeypatch.setattr(split_matching, "FOR_EACH_POSITION", -1000)
    _, record = run("split:layer=2", "vocab-match:layer=1", model=tiny_model, limit=1, out=None)
    assert record.status == "partial"


def test_a_huge_coordinate_does_not_drown_the_others():
    state = torch.cat([torch.tensor([20_030.0]), torch.ones(575)])
    target, rival = state.bfloat16().float(), torch.cat([torch.tensor([19_968.0]), torch.ones(575) * 1.1])
    own, other = split_matching.gaps(torch.stack([state, rival]), target, torch.bfloat16)
    assert own == 0
    assert other > 0.05


def test_pursuit_finds_the_parts_of_sums():
    generator = torch.Generator().manual_seed(0)
    atoms = normalize(torch.randn(2000, 256, generator=generator))
    groups = [[5], [7, 900], [1, 2, 3], [10, 20, 30, 40]]
    sums = torch.stack([atoms[group].mean(0) for group in groups])
    for noise in (0, 0.01):
        found = pursue(sums + noise * torch.randn(sums.shape, generator=generator), atoms, 4)
        assert list(map(sorted, found)) == groups


def test_pursuit_beats_knn_on_merged_pairs(tiny_model):
    records = run(Merge(), ["knn", "pursuit"], model=tiny_model, limit=8, out=None)
    leaked = {record.labels.task: record.value("leaked") for record in records if not record.is_control}
    assert leaked["pursuit"] > leaked["knn"]


@pytest.mark.parametrize("kind", ["split", "resized"])
def test_the_scaffold_keeps_the_contract(kind, tmp_path, tiny_model):
    source, *_ = Package("defense", f"my-{kind}", kind).write(tmp_path)
    file = (tmp_path / source).rename(tmp_path / f"my_{kind}.py")
    (defense,) = loading.create("defense", f"{file}:My{kind.capitalize()}")
    assert defense.kind == {"split": "states", "resized": "resized"}[kind]
    check_defense(defense, tiny_model, uses_key=kind == "split")
