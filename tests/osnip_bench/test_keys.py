import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from osnip_bench._internal.errors import InputError
from osnip_bench.keys import Key


def noise(key):
    return key.generator().bytes(16)


def secret(key):
    return key.secret_generator().bytes(16)


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_another_process_draws_the_same(hash_seed):
    code = "from osnip_bench.keys import Key; print(Key.derive(42, 1, 'Zo\\xeb').generator().bytes(16).hex())"
    drawn = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": hash_seed})
    assert drawn.decode().strip() == noise(Key.derive(42, 1, "Zoë")).hex()


def test_seed_number_and_content_each_change_secret_and_noise():
    keys = [Key.derive(*parts) for parts in [(1, 0, "a"), (2, 0, "a"), (1 + 2**64, 0, "a"), (1, 1, "a"), (1, 0, "b")]]
    assert len({draw(key) for key in keys for draw in (noise, secret)}) == 10


def test_a_users_secret_lasts_while_the_noise_is_fresh():
    first, second = (Key.derive(1, 0, content, "user") for content in "ab")
    keys = [first, second, first.renewed(np.random.default_rng(0))]
    assert len({secret(key) for key in keys}) == len({key.fingerprint for key in keys}) == 1
    assert len({noise(key) for key in keys}) == 3
    assert Key.derive(1, 1, "a", "user").fingerprint != first.fingerprint


def test_keys_for_real_use_never_repeat_their_noise():
    assert secret(Key.random()) != secret(Key.random())
    assert noise(Key(b"k" * 16)) != noise(Key(b"k" * 16))


def test_noise_is_one_stream_that_survives_a_pickle():
    key, like = Key.derive(0), torch.zeros(100, 50, dtype=torch.float64)
    first = key.normal_like(like)
    assert (first.shape, first.dtype) == (like.shape, like.dtype)
    assert (first.mean(), first.std()) == pytest.approx((0, 1), abs=0.05)
    second = pickle.loads(pickle.dumps(key)).normal_like(like)
    assert torch.equal(second, key.normal_like(like))
    assert not torch.equal(second, first)


def test_a_key_does_not_show_its_secret():
    key = Key(b"correct horse battery staple")
    assert repr(key) == f"{key}" == "Key(<hidden>)"


@pytest.mark.parametrize("weak", [b"hunter2", "hunter2" * 4])
def test_a_weak_secret_is_refused_and_not_quoted(weak):
    with pytest.raises(InputError, match="16 bytes") as caught:
        Key(weak)
    assert "hunter2" not in str(caught.value)
