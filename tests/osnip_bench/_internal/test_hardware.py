import pytest
import torch

from osnip_bench._internal import hardware
from osnip_bench._internal.errors import InputError
from osnip_bench._internal.plugin_process import GlobalDraws

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta", ""])
def test_a_device_that_cannot_be_used_is_refused(name):
    with pytest.raises(InputError, match=f"device '{name}' cannot be used"):
        hardware.pick_device(name)


@pytest.mark.parametrize(("native", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_never_emulates_bfloat16(monkeypatch, native, expected):
    monkeypatch.setattr(hardware, "native_bfloat16", lambda device: native)
    assert hardware.pick_dtype("auto", CPU) == expected


def test_an_unknown_precision_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'bfloat16'"):
        hardware.pick_dtype("bf16", CPU)


@pytest.mark.parametrize(("allocates", "expected"), [(True, "mps"), (False, "cpu")])
def test_auto_takes_mps_only_where_it_allocates(monkeypatch, allocates, expected):
    def zeros(size, device):
        if str(device) == "mps" and not allocates:
            raise RuntimeError("MPS backend out of memory")
        return torch.tensor([0.0])

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", zeros)
    assert hardware.pick_device().type == expected


@pytest.mark.parametrize("draws", [0, 1])
def test_a_draw_from_the_generator_of_mps_is_seen(monkeypatch, draws):
    generator, watch = torch.Generator(), GlobalDraws(object())
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    with watch.watching():
        torch.rand(draws, generator=generator)
    assert watch.seen == bool(draws)
