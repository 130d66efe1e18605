import json

import pytest

from osnip_bench.data.readers import read_prompts


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """A function that saves bytes, a text or a JSON value under a name, and reads its prompts."""
    folder = tmp_path_factory.mktemp("prompts")

    def read(name, content, **options):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_prompts(folder / name, **options)

    return read
