"""Read the columns that `--id-column` and `--by` name. Records hold their values, so neither may be free text."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress

from ..._internal.errors import InputError
from .. import limits
from ..prompts import is_unicode
from .columns import MissingError, follow, last_name, prompt_columns
from .mark_fields import has_marks
from .source import Fields, PromptFile, Row

MOST_VALUES, FEW_VALUES = 50, 10
"""Above `FEW_VALUES`, each value must have two rows on average."""
MOST_CHARACTERS = 60
EMPTY = "(empty)"
BY_REMEDY = "Give --by a column of a few short values, such as a language."


def labels_of(file: PromptFile, row: Row, beside: Fields, texts: Sequence[str]) -> tuple[str | None, str | None]:
    """Return a row's id and group. They lie in the row, in what --reader made of it, or beside a nested prompt."""
    fields = {last_name(name): value for name, value in beside.items() if "." in name}
    for whole in (row.origin, row.value):
        fields = type(whole)(fields | whole) if isinstance(whole, dict) else fields
    row_id = group = None
    if file.id_column and texts:
        value, remedy = follow(fields, file.id_column, "--id-column")[0], "Pick another field with --id-column."
        if isinstance(value, bool) or not (row_id := _label(value, texts, "the id", limits.ID_CHARACTERS, remedy)):
            raise InputError("the id is empty, true or false. Fill it in, or pick another field with --id-column.")
    if by := file.by:
        with suppress(MissingError):
            value = follow(fields, by, "--by")[0]
            if has_marks({by: value}) or (file.secrets_column and prompt_columns([by], file.secrets_column)):
                raise InputError(f"the column '{by}' marks the secrets, which the records would then hold. {BY_REMEDY}")
            remedy = "Give --by another column: the prompts' own cannot split them."
            group = _label(value, texts, "the value for --by", MOST_CHARACTERS, remedy) or EMPTY
    return row_id, group


def require_few(path: object, by: str, groups: Collection[str]) -> None:
    """Refuse a column whose values, one for each row, are too many to be categories."""
    if (count := len(set(groups))) > min(MOST_VALUES, max(FEW_VALUES, len(groups) // 2)):
        raise InputError(
            f"{path}: the column '{by}' has {count:,} different values in {len(groups):,} rows. {BY_REMEDY}"
        )


def _label(value: object, texts: Sequence[str], what: str, most: int, remedy: str) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    elif isinstance(value, float):  # as pandas writes a column of whole numbers that has a gap
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    text = "" if value is None else str(value).strip()
    if isinstance(value, list | dict) or not is_unicode(text):
        raise InputError(f"{what} is neither a number nor valid text. {remedy}")
    if len(text) > most or any(text == prompt.strip() for prompt in texts):
        raise InputError(f"{what} is the prompt or has over {most} characters, and the records would hold it. {remedy}")
    return text
