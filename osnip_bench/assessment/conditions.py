"""What must be equal for two records to be compared."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ..records.schema import SAMPLING, Record

_DECIDE_NOTHING = (*SAMPLING, "name", "partial", "id_column", "stopwords", "public_data")


@dataclass(frozen=True)
class Conditions:
    """Two results compare only if these are equal: the model, data, precision, keys, sends and scoring.

    The sample, the seed and the number of keys are not among them: those repeat an experiment, and do not change it.
    """

    model: str
    revision: str | None
    dtype: str
    wire_dtype: str
    data: str
    reading: tuple[tuple[str, Any], ...]
    """The flags that say how the data was read and marked."""
    key_scope: str
    known: int
    sends: int
    scoring: int | None
    stop_words: str | None
    """The stop list by content, as is the public text. A benchmark uses neither."""
    public_text: str | None

    @classmethod
    def of(cls, record: Record) -> Self:
        """Return the conditions under which a record was made."""
        model, data = record.spec.model, record.spec.data
        return cls(
            model=model["name"],
            revision=model.get("revision"),
            dtype=model["dtype"],
            wire_dtype=model["wire_dtype"],
            data=data["name"],
            reading=tuple((name, data[name]) for name in sorted(data) if name not in _DECIDE_NOTHING),
            key_scope=record.spec.key_scope,
            known=record.spec.known,
            sends=record.spec.sends,
            scoring=record.contents.get("scoring"),
            stop_words=record.contents.get("stopwords", data.get("stopwords")),
            public_text=data.get("public_data"),
        )

    def differences(self, other: Self) -> dict[str, tuple[Any, Any]]:
        """Return each field in which the two differ, with both values."""
        values = {field.name: (getattr(self, field.name), getattr(other, field.name)) for field in fields(self)}
        return {name: pair for name, pair in values.items() if pair[0] != pair[1]}

    def same_model(self, other: Self) -> bool:
        """Tell whether both ran on one model, at one precision."""
        return not self.differences(other).keys() & {"model", "revision", "dtype", "wire_dtype"}

    def same_prompts(self, other: Self) -> bool:
        """Tell whether both read one file in one way. The secrets that are marked in it may differ."""
        flags, others = dict(self.reading), dict(other.reading)
        shared = (flags.keys() & others.keys()) - {"secrets"}
        return self.data == other.data and all(flags[name] == others[name] for name in shared)
