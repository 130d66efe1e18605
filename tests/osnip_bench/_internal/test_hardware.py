import pytest
import torch

from osnip_bench._internal import hardware
from osnip_bench._internal.errors import InputError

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
