import gzip
import json

import pandas as pd
import pytest

from osnip_bench._internal.errors import InputError
from osnip_bench.data.hub import split_named
from osnip_bench.data.prompt_sets import load_prompts
from osnip_bench.data.readers import read_prompts

WRITERS = {
    "csv": ("line 3", lambda frame, path: frame.to_csv(path, index=False)),
    "xlsx": ("row 3", lambda frame, path: frame.to_excel(path, index=False)),
    "parquet": ("row 2", lambda frame, path: frame.to_parquet(path)),
    "json": ("item 2", lambda frame, path: frame.to_json(path, orient="records")),
    "jsonl": ("line 2", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
}


def lines(tmp_path, *rows):
    (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_ids_and_places(tmp_path, suffix):
    place, write = WRITERS[suffix]
    frame = pd.DataFrame({"N": [0, 7], "meta": ['{"ref": "007"}', '{"ref": "b"}'], "text": ["one", "two"]})
    write(frame, path := tmp_path / f"log.{suffix}")
    assert [prompt.id for prompt in read_prompts(path, id_column="n")] == ["0", "7"]
    assert [prompt.id for prompt in read_prompts(path, id_column="meta.ref")] == ["007", "b"]
    assert (read_prompts(path)[1].id, read_prompts(path)[1].place) == (None, place)
    with pytest.raises(InputError, match=r"no single column is 'ticket'.*'meta'.*--id-column"):
        read_prompts(path, id_column="ticket")


def test_a_hub_dataset_gives_ids(tmp_path):
    path = split_named("hf:acme/logs").mirror_path(tmp_path)
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress(b'{"id": "a", "text": "hi"}'))
    (prompt,) = load_prompts("hf:acme/logs", data_dir=tmp_path, id_column="id").prompts
    assert (prompt.id, prompt.place) == ("a", "row 1")


def test_the_turns_of_a_conversation_share_its_id(tmp_path):
    path = lines(tmp_path, {"id": 4.0, "messages": [{"role": "user", "content": text} for text in "ab"]})
    found = [(prompt.id, prompt.place) for prompt in read_prompts(path, id_column="id")]
    assert found == [("4", "line 1, turn 1"), ("4", "line 1, turn 2")]


@pytest.mark.parametrize("value", [None, " ", float("nan"), [1], True, "\ud800", "x" * 201, "hello"])
def test_a_bad_id_is_refused_with_its_line(tmp_path, value):
    path = lines(tmp_path, {"id": 1, "text": "hi"}, {"id": value, "text": "hello"})
    with pytest.raises(InputError, match="line 2: the id"):
        read_prompts(path, id_column="id")


def test_data_without_columns_is_refused(tmp_path):
    (tmp_path / "log.txt").write_text("hi")
    for data in ("builtin", tmp_path / "log.txt", lines(tmp_path, "hi")):
        with pytest.raises(InputError, match="--id-column"):
            load_prompts(data, id_column="id")
