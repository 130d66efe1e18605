import pytest
import tiny
import torch
from toys import PROMPTS

from osnip_bench import EmbeddingDefense, InputError, Model, Recovery, run
from osnip_bench.attacks.knn import Knn


@pytest.mark.parametrize("engine", ["faiss", "torch"])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("center", [False, True])
def test_it_equals_a_float64_brute_force(tiny_model, tmp_path, engine, metric, center):
    if engine == "faiss":
        pytest.importorskip("faiss")
    seen = []

    class Watched(Knn):
        def recover_batch(self, views):
            guesses = super().recover_batch(views)
            seen.append((torch.cat([view.embeddings for view in views]), torch.cat(list(guesses))))
            return guesses

    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS))
    attack = Watched(engine=engine, metric=metric, center=center)
    record = run("gaussian:scale=3", attack, model=tiny_model, data=tmp_path / "prompts.txt", out=tmp_path / "out")[1]
    received, table = seen[1][0].double(), tiny_model.table.double()
    if center:
        received, table = received - received.mean(0), table - table.mean(0)
    if metric == "cosine":
        table = table / table.norm(dim=1, keepdim=True)
    expected = (received[:, None] - table).square().sum(-1).argsort(stable=True)[:, :10]
    assert torch.equal(seen[1][1], expected)
    truth = torch.tensor([token for text in PROMPTS for token in tiny_model.tokenizer.encode(text)])
    for k in (1, 5, 10):
        assert record.value(f"top{k}") == pytest.approx((expected[:, :k] == truth[:, None]).any(1).double().mean())
    assert 0 < record.value("top1") < record.value("top10") < 1
    assert record.details["attack"]["engine"] == engine


def test_centring_undoes_a_shift(tiny_model):
    class Shifted(EmbeddingDefense):
        def perturb(self, embeddings, key):
            return embeddings + 5

    _, _, plain, centred = run(Shifted(), ["knn", "knn:center=true"], model=tiny_model, limit=8, out=None)
    assert plain.value("top1") < 0.2 < 0.9 < centred.value("top1")


def test_candidates_stop_at_the_vocabulary(tiny_folders):
    model = Model(tiny_folders("qwen3"), device="cpu")
    tokens = len(model.tokenizer)
    assert model.config.vocab_size == tokens + tiny.EXTRA_ROWS

    class Counting(Knn):
        def recover_batch(self, views):
            return [Recovery(ids, {"last": (int(ids.max()), 1)}) for ids in super().recover_batch(views)]

    (record,) = run(attack=Counting(k=tokens), model=model, limit=2, out=None)
    assert (record.value("top1"), record.value("last")) == (1, tokens - 1)
    with pytest.raises(InputError, match=f"more than the model's {tokens} tokens"):
        run(attack=f"knn:k={tokens + 1}", model=model, limit=2, out=None)
