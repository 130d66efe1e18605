"""Every registered benchmark, present and future, must keep the contract."""

import pytest
import tiny
import tiny_bert
import tiny_tasks
from marked import write_secrets

from osnip_bench.benchmarks import cnn_dailymail
from osnip_bench.registry import loading
from osnip_bench.registry.entry_points import installed
from osnip_bench.testing import check_benchmark

MEMBERS = {loading.name_of(member) for member in loading.build("benchmark", "closed", {}).expand()}
"""They are checked with their group."""


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tiny_tasks.build(tiny.build_mirror(tmp_path_factory.mktemp("mirror")))
    tiny.write_split(
        folder, cnn_dailymail.TEST, [{"article": text, "highlights": text[:30]} for text in tiny.SENTENCES]
    )
    return folder, {
        "agree": {"new_tokens": 4, "temperature": 0.05},
        "cnn_dailymail": {"scorer": str(tiny_bert.build(folder / "bert")), "layer": 2, "new_tokens": 4},
        "fidelity": {"tokens": 4},
        "kept": {"tokens": 4},
        "lookup": {"new_tokens": 3},
        "latency": {"tokens": 8, "new_tokens": 2},
        "lm-eval": {"task": "arc_easy"},
        "wikitext": {"window": 64, "stride": 32},
    }


@pytest.mark.parametrize("name", [name for name in installed("benchmark") if name not in MEMBERS])
def test_it_keeps_the_contract(name, parts, tiny_model):
    mirror, options = parts
    benchmark = loading.build("benchmark", name, options.get(name, {}))
    marks = {"data": write_secrets(mirror)} if name == "lookup" else {}
    check_benchmark(benchmark, tiny_model, timed=name == "latency", data_dir=mirror, **marks)
