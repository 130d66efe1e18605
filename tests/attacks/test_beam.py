import pytest
import tiny
import torch
from toys import PROMPTS

from osnip_bench import EmbeddingDefense, Model, run
from osnip_bench.attacks.beam import Beam
from osnip_bench.plugins.evidence import BEHIND


@pytest.fixture
def settings(tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(tiny.SENTENCES[:8]))
    (tmp_path / "public.txt").write_text("\n".join(tiny.SENTENCES[8:]))
    return {"model": tiny_model, "data": tmp_path / "prompts.txt", "public_data": tmp_path / "public.txt", "out": None}


def test_it_beats_knn_under_strong_noise(settings):
    records = run("gaussian:scale=3", ["knn", Beam(prior=0.2)], **settings)
    _, clean, knn, beam = (record.value("top1") for record in records)
    assert clean == 1
    assert beam > knn + 0.3


def test_it_falls_to_the_floor_under_pure_noise(settings):
    class Static(EmbeddingDefense):
        def perturb(self, embeddings, key):
            return key.normal_like(embeddings)

    record = run(Static(), "beam", **settings)[1]
    assert record.value("top1") <= record.metrics["top1"].floor


@pytest.mark.parametrize(
    ("defense", "relative", "length"), [("gaussian:scale=3", True, 3), ("d-chi:epsilon=10", False, tiny.WIDTH / 10)]
)
def test_the_noise_is_estimated_without_the_truth(settings, defense, relative, length):
    details = run(defense, "beam:width=1", **settings)[1].details["attack"]
    assert details["noise_relative"] == relative
    assert details["noise_length"] == pytest.approx(length, rel=0.05)


def naive_search(attack, received):
    hf, paths = attack.context.model.network.hf, [(0.0, [])]
    for ids, densities in zip(*attack.shortlist(received), strict=True):
        extended = []
        for score, path in paths:
            language = hf(input_ids=torch.tensor([attack.decoder._opening + path])).logits[0, -1].log_softmax(-1)
            steps = (densities + attack.prior * language[ids]).tolist()
            extended += [(score + step, [*path, token]) for step, token in zip(steps, ids.tolist(), strict=True)]
        paths = sorted(extended, reverse=True)[: attack.width]
        paths = [path for path in paths if path[0] >= paths[0][0] - BEHIND]
    return paths[0][1]


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_a_cached_batch_equals_a_naive_search_of_each_prompt(settings, tiny_folders, tmp_path, architecture):
    seen = []

    class Watched(Beam):
        def recover_batch(self, views):
            guesses = super().recover_batch(views)
            for view, ranked in zip(views, guesses, strict=True):
                nearest = self.shortlist(view.embeddings)[0][:, 0].tolist()
                seen.append((ranked, self.search([view.embeddings])[0], naive_search(self, view.embeddings), nearest))
            return guesses

    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS[:3]))
    model = Model(tiny_folders(architecture), device="cpu", dtype="float32")
    run("d-chi:epsilon=6", Watched(width=3, candidates=20), **settings | {"model": model})
    assert len(seen) == 6
    for together, alone, naive, _ in seen:
        assert together[:, 0].tolist() == naive
        assert torch.equal(together, alone)
        assert all(len(set(row)) == 10 for row in together.tolist())
    assert any(naive != nearest for *_, naive, nearest in seen)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_view_longer_than_the_context_is_searched_in_pieces(settings, tmp_path, dtype):
    model = Model(tiny.build(tmp_path / "short", "gpt2", max_position_embeddings=12), device="cpu", dtype=dtype)
    (record,) = run(attack=Beam(candidates=2), **settings | {"model": model})
    assert record.value("top1") == 1
