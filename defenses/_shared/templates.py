"""The JSON of a request, with markers where the text and what is known of it go."""

from collections.abc import Mapping
from typing import Any

from .replies import field_of

_MARKERS = ("$text", "$position", "$conversation", "$reply")


def markers(template: Any) -> set[str]:
    """Return the markers in a template. A marker is a whole value, and `$reply.PATH` counts as `$reply`."""
    if isinstance(template, dict | list):
        parts = template.values() if isinstance(template, dict) else template
        return {marker for part in parts for marker in markers(part)}
    if isinstance(template, str) and template.startswith("$reply."):
        return {"$reply"}
    return {template} if template in _MARKERS else set()


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """Return a copy with each marker's value in its place. A path that leads nowhere raises KeyError."""
    if isinstance(template, dict):
        return {name: filled(part, values) for name, part in template.items()}
    if isinstance(template, list):
        return [filled(part, values) for part in template]
    if not markers(template):
        return template
    marker, *path = template.split(".")
    value = values[marker]
    for name in path:
        if (value := field_of(value, name)) is None:
            raise KeyError(template)
    return value
