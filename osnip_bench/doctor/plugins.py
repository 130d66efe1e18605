"""Imports every plug-in, which no other command does."""

from collections.abc import Iterator

from .._internal.errors import InputError
from ..registry.entry_points import ROLES, installed, is_built_in, owner
from .finding import Finding


def health() -> Iterator[Finding]:
    from ..registry import loading

    for role in ROLES:
        built_in, outside, faults = 0, [], []
        for name, points in installed(role).items():
            try:
                loading.find(role, name)
            except InputError as error:
                culprits = [f"`pip uninstall {owner(point)}`" for point in points if not is_built_in(point)]
                remedy = f"Mend it, or run {' or '.join(culprits)}. Other plug-ins work meanwhile."
                if not culprits:
                    remedy = "Mend the problems above first. If there are none, reinstall osnip-bench."
                faults.append(Finding(name, str(error), "problem", remedy))
            else:
                built_in += is_built_in(points[0])
                outside += [] if is_built_in(points[0]) else [f"{name} (from {owner(points[0])})"]
        if installed(role):
            yield Finding(f"{role}s that load", ", ".join([f"{built_in} built in", *outside]))
        else:
            yield Finding(f"{role}s", "none is registered", "problem", "Install osnip-bench with pip.")
        yield from faults
