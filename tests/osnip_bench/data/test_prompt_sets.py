import shutil

import pytest
import tiny

from osnip_bench import InputError, load_prompts
from osnip_bench.data.corpora import WIKITEXT_103


def test_a_limit_is_a_seeded_sample_that_a_larger_one_extends():
    few, more, other = (set(load_prompts(limit=n, seed=seed).prompts) for n, seed in ((5, 1), (9, 1), (5, 2)))
    assert len(few) == 5 and few < more and few != other


@pytest.mark.parametrize(("name", "keys"), [("alpaca", 1), ("composite", 5)])
def test_the_papers_sets(mirror, tmp_path, name, keys):
    folder = shutil.copytree(mirror, tmp_path / "mirror")
    tiny.write_split(folder, WIKITEXT_103, [{"text": f"Line {number} of an article. " * 4} for number in range(50)])
    found = load_prompts(name, data_dir=folder, limit=12)
    assert found.keys == keys
    assert sum(found.description["mix"].values()) == len(found.prompts) == 12
    assert all(20 <= len(prompt.text) <= 512 for prompt in found.prompts)


def test_a_column_is_only_for_files():
    with pytest.raises(InputError, match="describes a file"):
        load_prompts("builtin", column="text")


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="Did you mean 'column'"):
        load_prompts(colum=None)
