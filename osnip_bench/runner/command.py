"""The command line that runs a plan again, which each of its records stores."""

from .._internal.settings import DEFAULT_MODEL, SERVER_OPTIONS
from ..plugins.base import Plugin
from ..records.schema import CONTROL
from ..registry.arguments import parse, unparse
from ..registry.entry_points import Role, installed
from ..registry.loading import name_of
from .context import RunContext
from .plan import Plan

_NOT_STORED = {"out", "force", "batch_size", "device", "data_dir", "server_version", *SERVER_OPTIONS}
"""These settings belong to one machine or one user's word, and a server's URL may hold a credential."""


def command_line(plan: Plan, context: RunContext) -> list[str] | None:
    """Return the arguments of `osnip-bench`, without credentials, or None if a plug-in can be given only in Python."""
    flags = [
        *(("defense", _argument("defense", defense)) for defense in plan.defenses if name_of(defense) != CONTROL),
        *(("attack", _argument("attack", attack)) for attack in plan.attacks),
        *(("attack", unparse("auto", options.changed_options())) for options, _ in plan.contests),
        *(("benchmark", _argument("benchmark", benchmark)) for benchmark in plan.benchmarks),
        *(("scorer", _argument("scorer", scorer)) for scorer in plan.scorers),
    ]
    if any(argument is None for _, argument in flags):
        return None
    settings = {name: value for name, value in plan.settings.changed_options().items() if name not in _NOT_STORED}
    if context.has_model:
        settings |= {name: context.description[name] for name in ("dtype", "wire_dtype")}
    if context.has_model and (context.model.source != DEFAULT_MODEL or not plan.uses_model):
        settings["model"] = context.model.source
    if context.server:
        settings |= {"server": context.server["url"], "server_model": context.server["model"]}
    flags += [(name.replace("_", "-"), value) for name, value in sorted(settings.items())]
    return ["run", *(f"--{name}" if value is True else f"--{name}={value}" for name, value in flags)]


def _argument(role: Role, plugin: Plugin) -> str | None:
    """Return None for a class that no name leads to, and for an option that no text gives, such as a list."""
    name, options = name_of(plugin), plugin.changed_options()
    if name not in installed(role) and ".py:" not in name:
        return None
    if any(isinstance(value, list | dict | None) for value in options.values()):
        return None
    if any(not text or text != text.strip() for text in map(str, options.values())):
        return None
    if (short := getattr(plugin, "short_label", "")) and "label" not in type(plugin).model_fields:
        options["label"] = short
    argument = unparse(name, options)
    return argument if len(parse(argument)) == 1 else None  # the text 1+2 would be read as a sweep
