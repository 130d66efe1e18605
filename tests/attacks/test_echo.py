import pytest
import tiny
import torch

from osnip_bench import Model, View, run
from osnip_bench.attacks.echo import Echo


@pytest.fixture
def settings(tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(tiny.SENTENCES[:3]))
    return {"model": tiny_model, "data": tmp_path / "prompts.txt", "out": None}


@pytest.mark.real
def test_a_real_model_repeats_a_clean_prompt_and_not_noise(settings):
    model = Model(device="cpu", dtype="float32")
    clean, noisy = run("gaussian:cosine=0", Echo(budget=1), **settings | {"model": model})
    assert clean.value("prompt") == 1
    assert noisy.value("leaked") < 0.1


@pytest.mark.parametrize("asked", ["repeat", "none"])
def test_it_falls_to_the_floor_under_orthogonal_noise(settings, asked):
    record = run("gaussian:cosine=0", Echo(request=asked), **settings)[1]
    assert record.value("leaked") < 0.15
    assert record.value("top1") is None


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_batch_changes_nothing_and_a_long_view_is_exhausted(settings, tiny_folders, architecture):
    seen = []

    class Watched(Echo):
        def recover_batch(self, views):
            tokens = torch.cat([view.embeddings for view in views] * 10)
            sized = [View(tokens[:length]) for length in (3, 20, self.room // 2, tiny.CONTEXT + 1)]
            seen.append((Echo.recover_batch(self, sized), [Echo.recover_batch(self, [view])[0] for view in sized]))
            return super().recover_batch(views)

    run(attack=Watched(), **settings | {"model": Model(tiny_folders(architecture), device="cpu", dtype="float32")})
    ((together, alone),) = seen
    assert together == alone
    assert all(recovery.guesses for recovery in together)
    assert [recovery.exhausted for recovery in together] == [False, False, False, True]


def test_a_budget_below_the_received_length_is_reported(settings):
    short, enough = run(attack=[Echo(budget=0.25), Echo(budget=1)], **settings)
    assert (short.status, short.value("exhausted")) == ("partial", 3)
    assert enough.status != "partial"
