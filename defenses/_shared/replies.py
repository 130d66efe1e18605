"""The fields of a sanitizer's reply. If one says that it failed, its text is no rewrite, and would count as hidden."""

import re
from collections.abc import Collection, Mapping
from typing import Any

_ERRORS = {"error", "errors", "err", "errorcode", "errormessage", "errcode", "errmsg", "exception", "fault"}
_ERRORS |= {"failed", "failure", "iserror", "haserror", "haserrors", "timedout", "blocked"}
_SUCCESSES = {"ok", "isok", "success", "issuccess", "successful", "succeeded", "done", "completed"}
_STATUSES = {"status", "statuscode", "httpstatus", "outcome", "finishreason"}
"""A value that is not known to mean success is a failure."""
_HINTS = {"code", "state", "result", "type"}
"""These have other uses too, so only a value that is known to mean failure is one."""
_ENVELOPES = {"meta", "metadata", "header", "responsemetadata", *_STATUSES}
_GOOD = {"ok", "success", "successful", "succeeded", "done", "complete", "completed", "finished", "stop", "true", "0"}
_BAD = re.compile(r"error|fail(ed|ure)?|time ?d? ?out|unavailable|blocked|rejected|[45]\d\d")
_NOTHING = ("", "0", "false", "no", "none", "null", "ok")


def field_of(reply: Any, name: str) -> Any:
    """Return an object's field or, by its number, a list's item. None stands for one that is missing."""
    fields = {str(place): item for place, item in enumerate(reply)} if isinstance(reply, list) else reply
    return fields.get(name) if isinstance(fields, dict) else None


def failing_field(reply: Mapping[str, Any], good: Collection[str] = ()) -> str | None:
    """Find the field that reports a failure. `good` are the user's own statuses of success, in lower case."""
    for field, value in reply.items():
        name, word = re.sub(r"[_-]", "", field.lower()), str(value).strip().lower()
        if name in _ERRORS:
            failed = bool(value) and word not in _NOTHING and word not in good
        elif isinstance(value, dict):
            failed = name in _ENVELOPES and failing_field(value, good) is not None
        elif name in _SUCCESSES:
            failed = not value or word in ("0", "false", "no")
        elif value is None or word in good:
            failed = False
        elif name in _STATUSES:
            failed = word not in _GOOD and not re.fullmatch(r"2\d\d( ok)?", word)
        else:
            failed = name in _HINTS and bool(_BAD.fullmatch(word.replace("_", " ")))
        if failed:
            return field
    return None
