from functools import cache

import pytest

from osnip_bench.runner import context


@pytest.fixture(scope="module", autouse=True)
def _shipped_text_is_read_once():
    """Each run and each check reads the shipped public text, which takes a third of these tests' time."""
    load = context.load_public_text
    remembered = cache(load)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            context, "load_public_text", lambda name, folder: (remembered if name == "public" else load)(name, folder)
        )
        yield
