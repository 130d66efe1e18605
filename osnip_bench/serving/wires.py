"""Finds the wire for a kind of defense."""

from typing import Any

from ..plugins.defense import Defense, Kind
from ..plugins.proxy import ProxyDefense
from .proxy_wire import ProxyWire
from .text_wire import TextWire
from .wire import Wire


def wire_type(kind: Kind) -> type[Wire]:
    """Return the class of wire for a kind of defense. Only those of vectors import torch."""
    if kind == "text":
        return TextWire
    from .vector_wires import EmbeddingWire, ResizedWire, StatesWire

    wires: dict[Kind, type[Wire]] = {"embedding": EmbeddingWire, "resized": ResizedWire, "states": StatesWire}
    return wires[kind]


def connect(defense: Defense, *arguments: Any) -> Wire:
    """Make the wire for a defense that is set up. The arguments are those of `Wire`."""
    wire = ProxyWire if isinstance(defense, ProxyDefense) else wire_type(defense.kind)
    return wire(defense, *arguments)
