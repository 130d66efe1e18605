"""The argument of `--executor`."""

import os
from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from .._internal.consent import is_loopback, refusal
from .._internal.errors import InputError, suggest
from .._internal.options import Options
from ..registry.arguments import parse

EXECUTORS = ("local", "ray")


class RayOptions(Options):
    workers: PositiveInt | None = None
    """How many (default: as many as the cluster has room for)."""
    cpus: PositiveInt | None = None
    """Cores for each (default: half of the smallest machine's, and 4 at most)."""
    gpus: NonNegativeFloat | None = None
    """GPUs for each (default: 1, if the cluster has any and the device is not cpu)."""


def require_loopback(address: str | None) -> None:
    """Refuse the address of a cluster on another machine. Ray reads RAY_ADDRESS for `auto`, and only then."""
    source = "--ray-address"
    if address == "auto":
        source, address = "RAY_ADDRESS", os.environ.get("RAY_ADDRESS")
    if address and address not in ("auto", "local") and not is_loopback(address):
        raise refusal("--executor ray", f"the cluster that {source} names, which is not on loopback")


def ray_options(executor: str, address: str | None) -> RayOptions | None:
    """None stands for this process alone."""
    choice, *swept = parse(executor)
    if choice.name not in EXECUTORS:
        raise InputError(f"Unknown executor '{choice.name}'. {suggest(choice.name, EXECUTORS)}")
    if swept or (choice.name == "local" and choice.options):
        raise InputError(f"--executor {executor}: only ray takes options, and one value for each.")
    if choice.name == "local":
        if address:
            raise InputError("--ray-address needs --executor ray.")
        return None
    try:
        return RayOptions(**dict[str, Any](choice.options))
    except InputError as error:
        raise InputError(f"The executor 'ray': {error}") from None
