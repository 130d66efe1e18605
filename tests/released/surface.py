"""The public surface of the osnip_bench that is imported, as JSON, and what one surface breaks of another."""

import dataclasses
import inspect
import json
import re
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import PurePath
from typing import Literal, get_args, get_origin

import click
from pydantic import BaseModel

import osnip_bench
import osnip_bench.testing
from osnip_bench.cli import main

HANDED = {"AttackContext", "BenchmarkContext", "Client", "Network", "Tokenizer", "TrainingJob"}
"""Users are handed these. Constructing or subclassing one takes private types, and so is not public."""
PROTOCOLS = {"__bool__", "__call__", "__enter__", "__getitem__", "__iter__", "__len__"}
TRAITS = ("access", "fits_in_parallel", "kind", "kinds", "needs_floor", "reads")
"""The class variables of a plug-in that its users rely on."""
POSITIONAL = ("positional_only", "positional_or_keyword")


def describe():
    """From the name of each public thing to the facts about it."""
    found = {}
    for module in (osnip_bench, osnip_bench.testing):
        for name in module.__all__:
            found |= _exported(f"{module.__name__}.{name}", getattr(module, name))
    for point in distribution("osnip-bench").entry_points:
        path, target = f"{point.group} {point.name}", point.load()
        found[path] = {"target": point.value}
        if point.group.startswith("osnip_bench."):
            found[path] |= {name: _plain(getattr(target, name)) for name in TRAITS if hasattr(target, name)}
            found |= _fields(f"{path} option", target)
            if hasattr(target, "training_options"):
                found |= _fields(f"{path} training option", target.training_options)
    return json.loads(json.dumps(found | _command("osnip-bench", main)))


def breaks(old, new):
    """A sentence for each way in which code written for the `old` surface would fail on the `new` one."""
    faults = [f"{path} is gone." for path in old if path not in new]
    for path, facts in new.items():
        if path in old:
            faults += [f"{path}: {fault}." for fault in _changes(old[path], facts)]
        elif facts.get("required") and facts["of"] in old:
            faults.append(f"{path} is new, and has no default.")
    return faults


def _changes(old, new):
    for fact, before in old.items():
        now = new.get(fact)
        if fact == "parameters" and now is not None:
            yield from _parameter_changes(before, now)
        elif fact in ("bases", "choices", "spellings"):
            # A choice may give way to any value.
            if (now is not None or fact != "choices") and (lost := [item for item in before if item not in now]):
                yield f"its {fact} lack {lost}"
        elif fact == "kinds":
            if lost := [kind for kind in before if kind not in now]:  # an attack may learn a new kind of wire
                yield f"it no longer applies to {lost}"
        elif fact == "abstract":
            if added := [name for name in now if name not in before]:
                yield f"subclasses must now define {added}"
        elif fact not in ("of", "required", "target") and (fact not in new or now != before):
            yield f"its {fact} was {before!r}, and is {now!r}"
    if new.get("required") and not old.get("required"):
        yield "it is now required"


def _parameter_changes(old, new):
    today = {parameter["name"]: (place, parameter) for place, parameter in enumerate(new)}
    for place, before in enumerate(old):
        name = before["name"]
        if name not in today:
            yield f"the parameter {name} is gone"
            continue
        new_place, now = today[name]
        if now["kind"] not in (before["kind"], "positional_or_keyword"):
            yield f"the parameter {name} is now {now['kind']}"
        elif before["kind"] in POSITIONAL and new_place != place:
            yield f"the parameter {name} moved"
        if "default" in before and now.get("default", ...) != before["default"]:
            yield f"the parameter {name} lost its default {before['default']!r}"
    known = {parameter["name"] for parameter in old}
    for now in new:
        if now["name"] not in known and "default" not in now and not now["kind"].startswith("var_"):
            yield f"the new parameter {now['name']} has no default"


def _exported(path, thing):
    if not inspect.isclass(thing):
        return {path: {"parameters": _parameters(thing)} if inspect.isroutine(inspect.unwrap(thing)) else {}}
    public = {name: getattr(osnip_bench, name) for name in osnip_bench.__all__}
    bases = [name for name, base in public.items() if base is not thing and any(base is k for k in thing.__mro__)]
    facts = {
        "bases": bases + [kind.__name__ for kind in thing.__mro__[:-1] if kind.__module__ == "builtins"],
    }
    if path.rpartition(".")[2] not in HANDED:
        facts["abstract"] = sorted(getattr(thing, "__abstractmethods__", ()))
        if not issubclass(thing, BaseModel | Exception | list):
            facts["parameters"] = _parameters(thing)
    found = {path: facts} | {f"{path}.{name}": member for name, member in sorted(_members(thing).items())}
    return found | (_fields(f"{path} field", thing) if issubclass(thing, BaseModel) else {})


def _members(cls):
    """A field, a property and an attribute that the constructor sets are alike: each can be read."""
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    fields += getattr(cls, "_fields", ())
    found, declared = {}, []
    for kind in (kind for kind in reversed(cls.__mro__) if kind.__module__.startswith("osnip_bench.")):
        for name, member in vars(kind).items():
            if name in fields or name.startswith("model_") or (name.startswith("_") and name not in PROTOCOLS):
                continue
            if inspect.isroutine(getattr(cls, name)) and callable(getattr(cls, name)):
                found[name] = {"parameters": _parameters(getattr(cls, name))}
            else:
                found[name] = {} if hasattr(member, "__get__") else {"value": _plain(member)}
        if inspect.isfunction(init := vars(kind).get("__init__")) and not dataclasses.is_dataclass(kind):
            targets = re.findall(r"^ +((?:self\.\w+,? ?)+)(?::[^=\n]+)? = ", inspect.getsource(init), re.MULTILINE)
            fields += re.findall(r"self\.(\w+)", " ".join(targets))
        if not issubclass(kind, BaseModel):
            declared += inspect.get_annotations(kind)
    return {name: {} for name in fields + declared if not name.startswith("_")} | found


def _parameters(function):
    return [
        {"name": parameter.name, "kind": parameter.kind.name.lower()}
        | ({} if parameter.default is parameter.empty else {"default": _plain(parameter.default)})
        for parameter in inspect.signature(function).parameters.values()
    ]


def _fields(path, model):
    owner, found = re.sub(r" (field|option|training option)$", "", path), {}
    for name, field in model.model_fields.items():
        if field.is_required():
            facts = {"required": True, "of": owner}
        else:
            facts = {"default": _plain(field.get_default(call_default_factory=True))}
        if get_origin(field.annotation) is Literal:
            facts["choices"] = get_args(field.annotation)
        found[f"{path} {name}"] = facts
    return found


def _command(path, command):
    found, arguments = {path: {}}, 0
    for parameter in command.params:
        facts = {"many": parameter.multiple or parameter.nargs != 1}
        if isinstance(parameter, click.Option):
            name = max(parameter.opts, key=len)
            facts |= {"spellings": parameter.opts + parameter.secondary_opts, "switch": parameter.is_flag}
        else:
            name = f"argument {(arguments := arguments + 1)}"
        if parameter.required:
            facts |= {"required": True, "of": path}
        elif isinstance(parameter.default, str | int | float | PurePath) and parameter.default is not False:
            facts["default"] = _plain(parameter.default)
        elif shown := re.search(r"\[default: (.*)\]$", getattr(parameter, "help", None) or ""):
            facts["default"] = shown[1]
        if isinstance(parameter.type, click.Choice):
            facts["choices"] = list(parameter.type.choices)
        elif listed := re.fullmatch(r"\[?([a-z0-9]+(?:\|[a-z0-9]+)*)\]?", parameter.metavar or ""):
            facts["choices"] = listed[1].split("|")
        found[f"{path} {name}"] = facts
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            found |= _command(f"{path} {name}", command.get_command(context, name))
    return found


def _plain(value):
    """As JSON holds it, with no module's name or address."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
