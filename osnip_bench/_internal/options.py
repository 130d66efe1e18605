"""Typed options: the base of every plug-in and of the run's settings."""

from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field, SecretBytes, SecretStr, ValidationError

from .errors import InputError, suggest

MASK = str(SecretStr("?"))
"""What a record holds in place of a credential."""
Share = Annotated[float, Field(ge=0, le=1)]
"""The type of an option that takes a number from 0 to 1."""


class Options(BaseModel):
    """Holds typed options: each field is one, and the string under it is its help. Bad values raise InputError."""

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
            elif option in credentials(cls):
                sentence = f"The value of '{option}' is refused: {message}."
            else:
                sentence = f"{option}={fault['input']} is refused: {message}." if option else f"{message}."
            sentences.setdefault(option, sentence)
        return list(sentences.values())

    def options(self) -> dict[str, Any]:
        """Return every option with its value, defaults included, as JSON holds them."""
        return self.model_dump(mode="json", include=set(type(self).model_fields))

    def changed_options(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, but for credentials."""
        fields = type(self).model_fields
        return {
            name: value
            for name, value in self.options().items()
            if name not in credentials(type(self))
            and getattr(self, name) != fields[name].get_default(call_default_factory=True)
        }


def credentials(kind: type[BaseModel]) -> list[str]:
    """Return the options that hold a `SecretStr`, whose value is stored and shown nowhere."""
    return [name for name, field in kind.model_fields.items() if _holds_secret(field.annotation, (kind,))]


def _holds_secret(annotation: Any, within: tuple[type, ...]) -> bool:
    if parts := get_args(annotation):
        return any(_holds_secret(part, within) for part in parts)
    if not isinstance(annotation, type) or annotation in within:
        return False
    if issubclass(annotation, BaseModel):
        return any(_holds_secret(field.annotation, (*within, annotation)) for field in annotation.model_fields.values())
    return issubclass(annotation, SecretStr | SecretBytes)
