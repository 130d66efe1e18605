"""What the OSNIP paper reports, as reported.yaml holds it."""

from functools import cache
from importlib.resources import files
from typing import Literal

import yaml
from pydantic import BaseModel

from .._internal.settings import DEFAULT_MODEL

Value = float | str | None
"""A number, a tick or a cross, or None where the paper has a dash."""


class Cause(BaseModel):
    """A cause explains a gap of these methods in these columns."""

    methods: list[str]
    columns: list[str] = []
    """Empty for all."""
    ours: Literal["higher", "lower", ""] = ""
    """The only side on which it explains our figure, if it has one."""
    only_default_model: bool = False
    text: str

    def fits(self, method: str, column: str, gap: str, model: str) -> bool:
        is_named = method in self.methods and column in (self.columns or [column])
        return is_named and gap.startswith(self.ours) and (model == DEFAULT_MODEL or not self.only_default_model)


class ReportedTable(BaseModel):
    columns: list[str]
    compared: list[str]
    rows: dict[str, dict[str, list[Value]]]
    """By method and model, with the smallest model last."""
    notes: list[str] = []
    causes: list[Cause] = []

    def values(self, method: str, column: str) -> dict[str, Value]:
        """Return one figure for each of the paper's models."""
        return {model: row[self.columns.index(column)] for model, row in self.rows[method].items()}

    def span(self, method: str, *columns: str) -> tuple[float, float]:
        """Return the least and the greatest figure in these columns, over the paper's models."""
        values = [value for column in columns for value in self.values(method, column).values()]
        numbers = [value for value in values if isinstance(value, float)]
        return min(numbers), max(numbers)

    def cause(self, method: str, column: str, gap: str, model: str) -> str:
        """Say why our figure differs, as far as that is known."""
        known = (cause for cause in self.causes if cause.fits(method, column, gap, model))
        return next((cause.text for cause in known), "No cause is known.")


class Finding(BaseModel):
    model: str
    text: str
    caution: str = ""

    def notes(self) -> list[str]:
        return list(filter(None, [f"Reported for {self.model}: {self.text}", self.caution]))


class Reported(BaseModel):
    tables: dict[str, ReportedTable]
    findings: dict[str, Finding]


@cache
def reported() -> Reported:
    return Reported.model_validate(yaml.safe_load((files(__package__) / "reported.yaml").read_text(encoding="utf-8")))
