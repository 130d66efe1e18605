"""Makes flags from typed settings, so that the command line and the Python API cannot drift apart."""

from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from .._internal.options import Options

F = TypeVar("F", bound=Callable[..., Any])
_PLACEHOLDERS = {"data_dir": "DIR", "out": "DIR", "minutes": "N", "steps": "N", "limit": "N", "seed": "N"}
_PLACEHOLDERS |= {"keys": "N", "known": "N", "sends": "N", "batch_size": "N", "delimiter": "CHAR", "roles": "ROLE,..."}
_PLACEHOLDERS |= {"server": "URL", "server_requests": "N", "server_timeout": "SECONDS"}


def flags_of(settings: type[Options], only: Collection[str] | None = None) -> Callable[[F], F]:
    """Add a flag for each field. Its value stays text, or None if it is not given, and the settings check it."""

    def decorate(command: F) -> F:
        for name, field in reversed(settings.model_fields.items()):
            if only is not None and name not in only:
                continue
            flag, default = f"--{name.replace('_', '-')}", None if field.default_factory else field.default
            shown = "" if default in (None, ()) or field.annotation is bool else f"  [default: {default}]"
            metavar = "|".join(_choices(field.annotation)) or _PLACEHOLDERS.get(name, "NAME")
            option = click.option(
                flag,
                is_flag=field.annotation is bool,
                multiple=default == (),
                default=None,
                metavar=metavar,
                help=f"{field.description}{shown}",
            )
            command = option(command)
        return command

    return decorate


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and (name, value) != ("scorer", ())}


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]
