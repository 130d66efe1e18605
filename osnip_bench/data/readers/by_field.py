"""Read the column that `--by` names. Its values go into records, so it must hold categories and no free text."""

import math
from collections.abc import Sequence

from ..._internal.errors import InputError
from ..prompts import is_unicode
from .columns import listing
from .mark_fields import holds_marks, named_field
from .source import RawPrompt, at

MOST_VALUES, FEW_VALUES = 50, 10
"""Above `FEW_VALUES`, each value must have two rows on average."""
MOST_CHARACTERS = 60
EMPTY = "(empty)"
_REMEDY = "Give --by a column of a few short values, such as a language."


def values_of(path: object, raws: Sequence[RawPrompt], by: str, secrets_column: str | None) -> list[str]:
    """Return each row's value in the column `by`."""
    values, seen = [], False
    for raw in raws:
        name, value = named_field(raw.fields, by)
        seen |= name is not None
        with at(raw.place):
            is_named_for_marks = secrets_column is not None and named_field(raw.fields, secrets_column) == (name, value)
            if name is not None and (is_named_for_marks or holds_marks(name, raw.fields[name])):
                raise InputError(f"the column '{by}' marks the secrets, which the records would then hold. {_REMEDY}")
            values.append(_category(value, raw.text))
    if raws and not seen:
        names = list(dict.fromkeys(name for raw in raws for name in raw.fields))
        others = listing(names) if names else "It has no other columns."
        raise InputError(
            f"{path} has no column '{by}' beside its prompts, and the prompts' own cannot split them. {others} "
            f"{_REMEDY}"
        )
    if (count := len(set(values))) > min(MOST_VALUES, max(FEW_VALUES, len(values) // 2)):
        raise InputError(
            f"{path}: the column '{by}' has {count:,} different values in {len(values):,} rows, too many to split by. "
            f"{_REMEDY}"
        )
    return values


def _category(value: object, prompt: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float):  # as pandas writes a column of whole numbers that has a gap
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    text = "" if value is None else str(value).strip()
    if isinstance(value, list | dict) or not is_unicode(text):
        raise InputError(f"the value for --by is neither a number nor valid text. {_REMEDY}")
    if len(text) > MOST_CHARACTERS or (text and text == str(prompt).strip()):
        raise InputError(
            f"the value for --by is the prompt or has over {MOST_CHARACTERS} characters, and the records would hold "
            f"it. {_REMEDY}"
        )
    return text or EMPTY
