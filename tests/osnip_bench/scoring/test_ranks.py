import pytest

from osnip_bench import Edit, TextDefense, run
from osnip_bench.report.formats.terminal import as_text
from osnip_bench.report.tables.summary import summary

FOX, OTHER = "The quick brown fox jumps over the lazy dog.", "Alice paid the doctor."


class Shifting(TextDefense):
    """Puts a word before one prompt, which moves all its tokens, and deletes the other."""

    def rewrite(self, text, key):
        return [Edit(0, 0, "dog\n")] if text == FOX else ""


@pytest.fixture
def attack(tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text(f"{FOX}\n{OTHER}\n")
    return lambda *plugins: run(*plugins, model=tiny_model, data=tmp_path / "prompts.txt", out=None, progress=False)


def test_more_than_ten_guesses_give_the_rate_at_each_k(attack):
    records = attack("gaussian:scale=8", ["knn", "knn:k=30"])
    _, _, plain, deep = records
    curve = [deep.value(f"top/{k}") for k in range(1, 31)]
    assert [curve[0], curve[4], curve[9]] == [plain.value(name) for name in ("top1", "top5", "top10")]
    assert curve == sorted(curve) and curve[9] < curve[29] and deep.metric("top/31") is None
    assert deep.metrics.keys() - plain.metrics.keys() == {"top", "by_index"}
    assert deep.value("by_index/10") == curve[9]
    assert "k=30" in as_text(summary(records))


def test_scoring_by_index_loses_moved_tokens_and_a_deleted_prompt_counts_as_missed(attack, tiny_model):
    _, record = attack(Shifting(), "knn:k=20")
    kept, deleted = (len(tiny_model.tokenizer.encode(text)) for text in (FOX, OTHER))
    assert record.value("top/20") == record.value("top1") == pytest.approx(kept / (kept + deleted))
    assert record.value("by_index/1") == 0 and record.metric("by_index/1").n == kept + deleted
