"""What the user's own sanitizers have in common: state that no hash covers, and credentials from the environment."""

import hashlib
import os
import re
from typing import Annotated, Any, ClassVar

from pydantic import Field, model_validator

from osnip_bench import PluginError, TextDefense

from .replies import failing_field, field_of

MOST_BYTES = 1 << 26
"""The size that one answer may have."""


class Sanitizer(TextDefense):
    """A defense that is the user's own, and whose state no hash covers."""

    aim = "secrets"
    uses_model = False

    version: str | None = None
    """Your word that it is unchanged: records of the same version are reused. Without one, none is."""
    allow_empty: bool = False
    """Take an empty rewrite for a prompt that was deleted whole, which counts as hidden. Otherwise it is an error."""

    def outside_state(self) -> str | None:
        return self.version


class LiveSanitizer(Sanitizer):
    """One that is asked for each prompt. Where it is may hold a token, so that is a credential too."""

    prefix: ClassVar[str]
    """How the names of its environment variables begin."""
    private: ClassVar[tuple[str, ...]]
    """The options that may come from the environment. The first is required."""

    name: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """Tells several apart in records and tables. It ends the names of their environment variables."""
    input: str = "text"
    """The field that takes the prompt. OUTER.INNER is a nested one."""
    output: str = "text"
    """The field that holds the rewrite. OUTER.INNER is a nested one, and OUTER.0 the first of a list."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60
    """The seconds to wait for one answer."""
    success: str = ""
    """Your own values of a reply's `status` that mean success, joined with |. Words such as ok need no mention."""
    keyed: bool = False
    """Your word that its stand-ins come from a key or a table that the server lacks. A pass names that assumption."""

    @model_validator(mode="before")
    @classmethod
    def _from_environment(cls, options: dict[str, Any]) -> dict[str, Any]:
        suffix = f"_{options['name']}" if options.get("name") else ""
        variables = {option: re.sub(r"\W", "_", f"{cls.prefix}_{option}{suffix}").upper() for option in cls.private}
        options = {option: os.environ[name] for option, name in variables.items() if os.environ.get(name)} | options
        if (required := cls.private[0]) not in options:
            raise ValueError(f"Give the option '{required}', or set {variables[required]}")
        return options

    def state_of(self, *places: str) -> str | None:
        """Hash the version with the sanitizer's address. The hash is slow, as an address may hold a password."""
        if self.version is None:
            return None
        return hashlib.pbkdf2_hmac("sha256", repr(places).encode(), self.version.encode(), 100_000).hex()

    def asked(self, text: str, others: dict[str, Any]) -> dict[str, Any]:
        """Return the object to send: `others`, with the prompt in it."""
        *outer, last = self.input.split(".")
        inner = others
        for name in outer:
            inner = inner.setdefault(name, {})
        inner[last] = text
        return others

    def rewrite_in(self, answer: Any, who: str) -> str:
        """Return the rewrite in a sanitizer's answer. No error quotes the answer, which may hold a prompt or token."""
        if not (text := self.text_in(answer, who, "output")).strip() and not self.allow_empty:
            raise PluginError(f"{who} answered with an empty text. If it deletes whole prompts, add allow_empty=true.")
        return text

    def text_in(self, answer: Any, who: str, option: str) -> str:
        """Return the text at the path that an option holds."""
        # JMESPath gives only the end of the path, and an error's status can stand at any level on the way.
        for name in (path := getattr(self, option)).split("."):
            self.require_success(answer, who, name)
            answer = field_of(answer, name)
        if not isinstance(answer, str):
            raise PluginError(f"{who} answered with no text in the field '{path}'. Name the field with {option}=.")
        return answer

    def require_success(self, answer: Any, who: str, output: str | None = None) -> None:
        """The field `output` leads to the rewrite, so it is no status, whatever its name."""
        others = {name: value for name, value in answer.items() if name != output} if isinstance(answer, dict) else {}
        if field := failing_field(others, [word for word in self.success.lower().split("|") if word]):
            raise PluginError(
                f"{who} answered with an error, or with no known success, in the field '{field}'. If that field is "
                "a status whose value means success, name the value with success=."
            )
