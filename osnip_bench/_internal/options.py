"""Typed options: the base of every plug-in and of the run's settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, suggest


class Options(BaseModel):
    """Fields are options, and the string under a field is its help. Unknown or bad values raise InputError."""

    model_config = ConfigDict(
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        coerce_numbers_to_str=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
        validate_default=True,
    )

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            raise InputError(" ".join(self._explain(error))) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> list[str]:
        sentences: dict[str, str] = {}
        for fault in error.errors():
            option = str(fault["loc"][0]) if fault["loc"] else ""
            message = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
            if fault["type"] == "extra_forbidden":
                sentence = f"Unknown option '{option}'. {suggest(option, cls.model_fields)}"
            elif fault["type"] == "missing":
                sentence = f"The option '{option}' is required."
            else:
                sentence = f"{option}={fault['input']} is refused: {message}." if option else f"{message}."
            sentences.setdefault(option, sentence)
        return list(sentences.values())

    def options(self) -> dict[str, Any]:
        """Every option with its value, defaults included, as JSON holds them."""
        return self.model_dump(mode="json", include=set(type(self).model_fields))

    def changed_options(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        fields = type(self).model_fields
        return {
            name: value
            for name, value in self.options().items()
            if getattr(self, name) != fields[name].get_default(call_default_factory=True)
        }
