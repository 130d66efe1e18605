import pytest
import torch

from osnip_bench._internal.errors import InputError
from osnip_bench._internal.storage import cache_folder
from osnip_bench._internal.tensor_files import cached_tensors, load_tensors, save_tensors


def test_tensors_come_back_even_if_they_shared_memory(tmp_path):
    weight = torch.arange(6.0).reshape(2, 3).requires_grad_()
    tensors = {"last": weight, "best": weight, "turned": weight.T}
    save_tensors(tmp_path / "state", tensors, {"step": 3})
    loaded, metadata = load_tensors(tmp_path / "state")
    torch.testing.assert_close(loaded, tensors)
    assert metadata == {"step": 3}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    path = tmp_path / "encryptor"
    with pytest.raises(InputError, match=r"no file .*encryptor"):
        load_tensors(path)
    save_tensors(path, {"weight": torch.ones(9)})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"encryptor is .*{message}"):
        load_tensors(path)


@pytest.mark.parametrize("damage", [lambda data: b"broken", lambda data: data[:-8] + bytes(8)], ids=["cut", "padded"])
def test_a_cached_table_is_built_again_only_for_new_inputs_or_after_damage(damage, caplog):
    numbers = iter(range(1, 9))

    def get(inputs):
        return cached_tensors("table", inputs, lambda: {"number": torch.tensor(next(numbers))})["number"].item()

    assert [get("a"), get("a"), get("b")] == [1, 1, 2]
    assert not caplog.text
    for path in cache_folder().glob("*.safetensors"):
        path.write_bytes(damage(path.read_bytes()))
    assert [get("a"), get("a")] == [3, 3]
    assert caplog.text.count("is damaged") == 1


def test_a_table_without_a_checksum_is_built_again():
    cached_tensors("table", 1, lambda: {"number": torch.tensor(1)})
    (path,) = cache_folder().glob("*.safetensors")
    save_tensors(path, {"number": torch.tensor(2)})
    assert cached_tensors("table", 1, lambda: {"number": torch.tensor(3)}) == {"number": 3}


def test_tables_of_any_type_and_layout_are_kept():
    grid = torch.arange(6.0).reshape(2, 3)
    tensors = {"turned": grid.T.bfloat16(), "column": grid[:1, 1], "mask": grid > 2, "empty": grid[:0]}
    cached_tensors("table", 1, lambda: tensors)
    torch.testing.assert_close(cached_tensors("table", 1, dict), tensors)


def test_a_cache_that_cannot_be_written_stops_nothing(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("OSNIP_BENCH_CACHE", str(tmp_path / "file" / "cache"))
    assert cached_tensors("table", 1, lambda: {"one": torch.tensor(1)}) == {"one": 1}
    assert "The table is not kept" in caplog.text
