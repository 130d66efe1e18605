"""A YAML file as values that know their place, so that a mistake is named by file, line and key."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from .._internal.errors import InputError, suggest

MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Node:
    """Every single value stays text, and the options check it. YAML's own types would read `no` as False."""

    raw: yaml.Node
    file: Path
    key: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.raw.start_mark.line + 1}" + (f", {self.key}" if self.key else "")

    def fault(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.fault(str(error)) from None

    def text(self) -> str | None:
        if isinstance(self.raw, yaml.MappingNode):
            raise self.fault("it should be one value. A space after a colon makes a mapping: write NAME:option=value.")
        if not isinstance(self.raw, yaml.ScalarNode):
            raise self.fault("it should be one value, and is a list.")
        return None if self.raw.tag.endswith(":null") else self.raw.value

    def required_text(self) -> str:
        if not (value := self.text()):
            raise self.fault("it is empty.")
        return value

    def items(self) -> list[Node]:
        """Read a list. One value counts as a list of one, and no value as an empty one."""
        if isinstance(self.raw, yaml.SequenceNode):
            return [Node(item, self.file, f"{self.key}[{number}]") for number, item in enumerate(self.raw.value)]
        return [] if self.raw.tag.endswith(":null") else [self]

    def mapping(self, known: Collection[str] | None = None) -> dict[str, Node]:
        """Read a mapping. With `known`, other keys are refused, and `-` in a key reads as `_`, as in a flag."""
        if not isinstance(self.raw, yaml.MappingNode):
            raise self.fault("it should be a mapping, with lines such as `key: value`.")
        found: dict[str, Node] = {}
        for raw_key, value in self.raw.value:
            name = Node(raw_key, self.file, self.key).required_text()
            name = name if known is None else name.replace("-", "_")
            key = f"{self.key}.{name}".lstrip(".")
            if name in found:
                raise Node(raw_key, self.file, key).fault("it is given twice.")
            if known is not None and name not in known:
                raise Node(raw_key, self.file, key).fault(f"unknown key. {suggest(name, known)}")
            found[name] = Node(value, self.file, key)
        return found


def read_nodes(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"{path} is over 1 MB, which no suite is.")
        root = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: this is not YAML ({error.problem}).") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path} is not YAML in UTF-8 or UTF-16, or is nested too deeply.") from None
    if root is None:
        raise InputError(f"{path} is empty. A suite needs `runs`.")
    return Node(root, path)
