import pytest
from toys import PROMPTS

import osnip_bench


@pytest.fixture
def run(tiny_model, tmp_path):
    """`osnip_bench.run` on a file of `prompts`, with its records in `tmp_path / "out"`."""

    def run(defense=(), attack="knn", benchmark=(), prompts=PROMPTS, **settings):
        data = tmp_path / "prompts.txt"
        data.write_text("\n".join(prompts), encoding="utf-8")
        defaults = {"model": tiny_model, "data": data, "out": tmp_path / "out"}
        return osnip_bench.run(defense, attack, benchmark, **defaults | settings)

    return run
