"""Datasets, their parts, and the text that training takes from them."""

import shutil
from types import SimpleNamespace

import pytest
import tiny

from osnip_bench._internal.errors import InputError
from osnip_bench.data.corpora import ALPACA, SCIQ, WIKITEXT_103, Corpora, part_of, seeded_sample, text_hash
from osnip_bench.data.hub import Split
from osnip_bench.data.training_text import load_training_text

PARTS = ("train", "validation", "public", "evaluation")


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """Stands in for the datasets library, and has no network until a test gives it `rows`."""
    hub = SimpleNamespace(rows=None)

    def download(split):
        if hub.rows is None:
            raise ConnectionError("no route")
        return hub.rows[split.dataset, split.config, split.split]

    monkeypatch.setattr(Split, "_download", download)
    return hub


@pytest.mark.parametrize(("corpus", "size"), [("alpaca", 600), ("science", 400)])
def test_parts_are_disjoint_and_cover_the_corpus(mirror, corpus, size):
    parts = [{passage.prompt for passage in getattr(Corpora(mirror), corpus)(part)} for part in PARTS]
    assert len(set().union(*parts)) == sum(map(len, parts)) == size
    assert [len(part) / size for part in parts] == pytest.approx([0.7, 0.03, 0.07, 0.2], abs=0.05)
    assert all(parts)


def test_case_and_spacing_do_not_move_a_text_to_another_part():
    for sentence in tiny.SENTENCES:
        assert part_of(sentence.upper().replace(" ", " \n")) == part_of(sentence)


def test_the_hash_that_trained_encryptors_rely_on_is_fixed():
    assert text_hash("abc") == 0xBA7816BF8F01CFEA >> 1  # the start of SHA-256's published test vector


def test_training_text_holds_no_prompt_of_the_other_parts(mirror):
    text, corpora = load_training_text("paper", mirror), Corpora(mirror)
    held_out = [passage.prompt for part in PARTS[2:] for passage in corpora.alpaca(part) + corpora.science(part)]
    assert not {text_hash(prompt) for prompt in held_out} & set(text.prompt_hashes)
    assert not any(passage.startswith(tuple(held_out)) for passage in text.train + text.validation)
    assert not set(text.train) & set(text.validation)
    assert len(corpora.alpaca("train")) / len(text.train) == pytest.approx(0.8, abs=0.01)
    assert text.description["partial"][str(ALPACA)] == "600 of 52,002 rows"


def test_a_training_file_has_a_tenth_of_its_distinct_texts_held_out(tmp_path):
    path = tmp_path / "texts.txt"
    path.write_text("\n".join(f"Text number {number % 30}" for number in range(60)))
    text = load_training_text(path, None)
    assert (len(text.train), len(text.validation), len({*text.train, *text.validation})) == (27, 3, 30)
    path.write_text("The same\n" * 20)
    with pytest.raises(InputError, match="1 distinct"):
        load_training_text(path, None)


def test_a_sample_ignores_order_and_grows_with_the_limit():
    items = list(range(100))
    sample = seeded_sample(items, 10, seed=1)
    assert seeded_sample(items[::-1], 10, seed=1) == sample[::-1]
    assert set(sample) < set(seeded_sample(items, 20, seed=1))
    assert sample != seeded_sample(items, 10, seed=2)


def test_sciqs_right_answer_is_not_always_first(mirror):
    right = {row["question"]: row["correct_answer"] for row in SCIQ.read(mirror)}
    lines = [passage.prompt.split("\n") for passage in Corpora(mirror).science("train") if passage.source == "sciq"]
    assert {[option[3:] for option in options].index(right[question]) for question, *options in lines} == {0, 1, 2, 3}


def test_wikitext_says_when_other_splits_stand_in(mirror):
    corpora = Corpora(mirror)
    assert len(corpora.wikitext()) == 2 * 12 * 8
    assert "stand in" in corpora.partial[str(WIKITEXT_103)]


def test_the_hub_never_stands_in_for_a_mirror(hub, tmp_path):
    hub.rows = {("tatsu-lab/alpaca", None, "train"): [{"instruction": "Hello"}]}
    assert ALPACA.read(None) == [{"instruction": "Hello"}]
    with pytest.raises(InputError, match=r"tatsu-lab__alpaca.*is missing"):
        ALPACA.read(tmp_path)


def test_with_no_network_the_dataset_is_named():
    with pytest.raises(InputError, match=r"tatsu-lab/alpaca.*no route.*--data-dir"):
        ALPACA.read(None)


def test_a_truncated_mirror_file_is_named(mirror, tmp_path):
    path = ALPACA.mirror_path(shutil.copytree(mirror, tmp_path / "copy"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match=r"train\.jsonl\.gz is cut short"):
        ALPACA.read(tmp_path / "copy")


@pytest.mark.parametrize(("rows", "message"), [([], "no rows"), ([{"text": "Hello"}], "without 'instruction'")])
def test_a_mirror_of_another_shape_is_refused(tmp_path, rows, message):
    tiny.write_split(tmp_path, ALPACA, rows)
    with pytest.raises(InputError, match=message):
        Corpora(tmp_path).alpaca("train")
