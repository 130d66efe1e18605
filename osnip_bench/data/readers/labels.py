"""Read the columns that `--id-column` and `--by` name. Records hold their values, so neither may be free text."""

import math
from collections.abc import Collection, Sequence

from ..._internal.errors import InputError
from .. import limits
from ..prompts import Prompt, is_unicode
from .columns import prompt_columns
from .mark_fields import has_marks
from .paths import Fields, follow

MOST_VALUES, FEW_VALUES = 50, 10
"""Above `FEW_VALUES`, each value must have two rows on average."""
MOST_CHARACTERS = 60
EMPTY = "(empty)"
BY_REMEDY = "Give --by a column of a few short values, such as a language."


def id_of(fields: Fields, column: str, prompts: Sequence[Prompt]) -> str:
    """Return the row's own id."""
    value, remedy = follow(fields, column, "--id-column")[0], "Pick another field with --id-column."
    if isinstance(value, bool) or not (text := _label(value, prompts, "the id", limits.ID_CHARACTERS, remedy)):
        raise InputError("the id is empty, true or false. Fill it in, or pick another field with --id-column.")
    return text


def group_of(fields: Fields, by: str, secrets_column: str | None, prompts: Sequence[Prompt]) -> str:
    """Return the row's value in the column `by`."""
    value, remedy = follow(fields, by, "--by")[0], "Give --by another column: the prompts' own cannot split them."
    if has_marks({by: value}) or (secrets_column and prompt_columns([by], secrets_column)):
        raise InputError(f"the column '{by}' marks the secrets, which the records would then hold. {BY_REMEDY}")
    return _label(value, prompts, "the value for --by", MOST_CHARACTERS, remedy) or EMPTY


def require_few(path: object, by: str, groups: Collection[str]) -> None:
    """Refuse a column whose values, one for each row, are too many to be categories."""
    if (count := len(set(groups))) > min(MOST_VALUES, max(FEW_VALUES, len(groups) // 2)):
        raise InputError(
            f"{path}: the column '{by}' has {count:,} different values in {len(groups):,} rows. {BY_REMEDY}"
        )


def _label(value: object, prompts: Sequence[Prompt], what: str, most: int, remedy: str) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float):  # as pandas writes a column of whole numbers that has a gap
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    text = "" if value is None else str(value).strip()
    if isinstance(value, list | dict) or not is_unicode(text):
        raise InputError(f"{what} is neither a number nor valid text. {remedy}")
    if len(text) > most or any(text == prompt.text.strip() for prompt in prompts):
        raise InputError(f"{what} is the prompt or has over {most} characters, and the records would hold it. {remedy}")
    return text
