"""Finds out whether a run holds the user's own text, and refuses the plug-ins that would send it elsewhere."""

from collections.abc import Iterable

from .._internal.consent import refusal
from .._internal.private_data import is_private
from .._internal.settings import Settings
from ..plugins.base import Plugin
from ..plugins.benchmark import Benchmark
from ..registry.calls import ask
from ..registry.loading import label


def has_own_samples(benchmark: Benchmark) -> bool:
    """Whether a benchmark may read text of the user's besides `--data`.

    Outside code can read anything, and a dataset whose official size is unknown can be anyone's.
    """
    is_built_in = type(benchmark).__module__.startswith("osnip_bench.")
    return not is_built_in or any(split.size is None for split in ask(benchmark, "datasets"))


def holds_own_text(settings: Settings, own_text: bool = False) -> bool:
    """Whether plug-ins get private text. `--public-data` counts, as attacks send it through the defense."""
    return own_text or is_private(settings.data, settings.public_data)


def check_plugins(plugins: Iterable[Plugin], settings: Settings, own_text: bool = False) -> None:
    """Refuse a plug-in that would send the user's text to another machine without consent. It connects to nothing."""
    if holds_own_text(settings, own_text) and not settings.allow_cleartext:
        for plugin in plugins:
            if ask(plugin, "sends_elsewhere"):  # its address may hold a credential, so the error leaves it out
                raise refusal(f"'{label(plugin)}'", "an address that is not loopback")
