"""Each kind of defense has a wire, and that of text needs no torch."""

import subprocess
import sys
from typing import get_args

import pytest

from osnip_bench.plugins.base import Context, attach
from osnip_bench.plugins.defense import Kind
from osnip_bench.serving.wires import connect
from osnip_bench.testing.probes import PROBES

TEXT = "My name is Alice and I live in a small house."
REWRITING = """
import sys
from osnip_bench import Key, TextDefense
from osnip_bench.serving.wires import connect

class Upper(TextDefense):
    def rewrite(self, text, key):
        return text.upper()

Upper.__module__ = "osnip_bench.upper"  # an outside plug-in's use of torch's generator is watched
(rewrite,) = connect(Upper(), None).rewrite(["a secret"], [Key.random()])
print(rewrite.text, "torch" in sys.modules)
"""


def test_a_text_wire_rewrites_without_torch():
    result = subprocess.run([sys.executable, "-c", REWRITING], capture_output=True, text=True, check=True)
    assert result.stdout == "A SECRET False\n"


@pytest.mark.parametrize("kind", get_args(Kind))
def test_a_message_has_the_kind_of_its_defense_and_the_size_of_its_payload(tiny_model, kind):
    defense = PROBES[kind]()
    attach(defense, Context(tiny_model))
    wire = connect(defense, tiny_model, "float16")
    (message,) = wire.send([TEXT], 0)
    payload = wire.payload(message)
    assert message.kind == kind
    assert wire.size(message) == (len(payload.encode()) if kind == "text" else payload.nbytes)
    assert message.is_aligned == (kind != "resized")
    assert len(message.targets) == len(message.tokens)
