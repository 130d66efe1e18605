"""`osnip-bench list`."""

import inspect
import textwrap
from typing import Any

import click

from .._internal.errors import InputError, suggest
from .._internal.printable import printable
from ..registry.entry_points import ROLES, installed, owner, summary
from .failures import reporting_failures

AUTO = "Those that apply, cheapest first, and then the strongest at full strength on more prompts."


@click.command("list", short_help="List the plug-ins, or the options of one.")
@click.argument("name", required=False)
@reporting_failures
def command(name: str | None) -> None:
    """List the defenses, attacks, benchmarks and scorers, or the options of NAME."""
    lines = _describe(name) if name else _overview()
    click.echo(printable("\n".join(lines).strip(), keep="\n"))


def _overview() -> list[str]:
    """Imports no plug-in, so it is instant, and a broken one cannot stop it."""
    width = max((len(name) for role in ROLES for name in installed(role)), default=0) + 2
    lines = []
    for role in ROLES:
        lines.append(f"{role.capitalize()}s")
        for name, points in installed(role).items():
            for point in points:
                clash = f"[name clash, from {owner(point)}] " if len(points) > 1 else ""
                lines.append(f"  {name:{width}}{clash}{summary(point)}")
        lines += [f"  {'auto':{width}}{AUTO}", ""] if role == "attack" else [""]
    return [*lines, "`osnip-bench list NAME` shows a plug-in's options."]


def _describe(name: str) -> list[str]:
    from ..registry import loading
    from ..registry.arguments import Auto

    if name == "auto":
        return ["auto (attack)", "", AUTO, "", *_options("Options", Auto)]
    from_file = name.endswith(".py") or ".py:" in name
    found, faults = [], []
    for role in (role for role in ROLES if from_file or name in installed(role)):
        try:
            found.append((role, loading.find(role, name)))
        except InputError as error:
            faults.append(error)
    if not found:
        known = {name for role in ROLES for name in installed(role)}
        raise faults[0] if faults else InputError(f"Unknown plug-in '{name}'. {suggest(name, known)}")
    lines = []
    for role, kind in found:
        facts: list[str] = [role]
        if role == "defense":
            facts += [f"sends: {kind.kind}", f"reads: {kind.reads}"]
        elif role == "attack":
            facts += [f"access: {kind.access}", f"applies to: {', '.join(kind.kinds)}"]
        elif role == "scorer":
            facts += [f"rates: {', '.join(rate for rate, row in dict(kind.rates).items() if row)}"]
        lines += [f"{name} ({'; '.join(facts)})", "", inspect.cleandoc(kind.__doc__ or ""), ""]
        lines += _options("Options", kind)
        if role == "defense":
            lines += _options("Options of `osnip-bench train`", kind.training_options)
    return lines


def _options(title: str, kind: Any) -> list[str]:
    from .._internal.options import credentials
    from ..registry.arguments import unparse

    lines = []
    for name, field in kind.model_fields.items():
        hidden = field.is_required() or name in credentials(kind)
        default = None if hidden else field.get_default(call_default_factory=True)
        lines.append("  " + (name if default is None else unparse("", {name: default}).removeprefix(":")))
        lines += textwrap.wrap(field.description or "", 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return [title, *lines, ""] if lines else []
