"""What all checks share: how a broken promise is reported, and the promises of every plug-in."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import to_json

from .._internal.errors import NotApplicable, OsnipBenchError
from .._internal.options import credentials
from .._internal.quoting import WithheldText
from ..model.served import Model
from ..plugins.base import Plugin
from ..registry import loading
from ..registry.entry_points import Role


class BrokenPromise(AssertionError):
    """Its message is complete, so an outer promise passes it on."""


def require(condition: object, fault: str) -> None:
    """As `assert`, which `python -O` would drop."""
    if not condition:
        raise AssertionError(fault)


@contextmanager
def promise(plugin: Plugin, name: str) -> Iterator[None]:
    """Whatever goes wrong inside breaks the promise `name`. The texts are the checks' own, so causes may quote them."""
    try:
        yield
    except (BrokenPromise, NotApplicable):
        raise
    except Exception as error:
        fault = str(error) if isinstance(error, AssertionError | OsnipBenchError) else repr(error)
        cause = error.__cause__.original if isinstance(error.__cause__, WithheldText) else error.__cause__
        said = f" It said: {cause}" if cause else ""
        raise BrokenPromise(f"'{loading.name_of(plugin)}' breaks the promise \"{name}\". {fault}{said}") from error


def plugins_of(role: Role, given: Any) -> list[Any]:
    """From a name with any options, a class or an instance."""
    return loading.create(role, given() if isinstance(given, type) else given)


def check_description(plugin: Plugin) -> None:
    kind = type(plugin)
    with promise(plugin, "documented"):
        require(kind.__doc__, "The class has no docstring, which `osnip-bench list` shows.")
        bare = [name for name, field in kind.model_fields.items() if not field.description]
        require(not bare, f"Write a string under each of these options: {', '.join(bare)}.")
    with promise(plugin, "recordable"):
        hidden = {name: getattr(plugin, name) for name in credentials(kind)}
        again = kind(**json.loads(json.dumps(plugin.options())) | hidden)
        require(again.options() == plugin.options(), "Its options, once recorded and read back, are other options.")


def check_account(plugin: Plugin) -> None:
    """What a plug-in that is set up says of itself."""
    with promise(plugin, "recordable"):
        to_json([plugin.details(), plugin.fingerprint()])
        require(isinstance(plugin.variant(), str), "`variant` must return a text.")


@contextmanager
def guarding_table(plugin: Plugin, model: Model) -> Iterator[None]:
    """Puts the table back, as the model serves other checks too."""
    before = model.table.clone()
    try:
        yield
    finally:
        if not model.table.equal(before):
            model.table.copy_(before)
            with promise(plugin, "input untouched"):
                raise AssertionError("It wrote to `context.table`, which the whole run shares. Work on a copy.")
