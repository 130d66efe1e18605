"""The user's service as a defense."""

import json
import re
from typing import Annotated, Any, Self

from pydantic import Field, SecretStr, model_validator

from osnip_bench import Context, PluginError
from osnip_bench._unstable import is_loopback

from ._shared.asked import AskedSanitizer
from ._shared.dialogue import Dialogue
from ._shared.endpoint import Endpoint, parsed
from ._shared.templates import filled, markers

WHO = "The service of the defense 'http'"
_STEPS = {"url": "body", "first_url": "first_body", "restore_url": "restore_body"}
"""The option of each address, with that of its request."""
_HEADER, _LINE = r"[A-Za-z0-9_-]+", r"[ -~]+"


class Http(AskedSanitizer):
    """Posts {"text": ...} to your service for each prompt, which it answers in the same form."""

    result_version = 1
    slow = True
    prefix = "OSNIP_BENCH_HTTP"
    private = ("url", "token", "body", "headers", "first_url", "first_body", "restore_url", "restore_body")
    who = WHO

    url: SecretStr
    """Where to post. No redirect is followed. Default: OSNIP_BENCH_HTTP_URL."""
    token: SecretStr | None = None
    """It goes only over https or to loopback. Default: OSNIP_BENCH_HTTP_TOKEN."""
    header: Annotated[str, Field(pattern=f"^{_HEADER}$")] = "Authorization"
    """The header that takes the token. In Authorization, it follows the word Bearer."""
    headers: SecretStr | None = None
    """A JSON object of more headers, which are kept and sent as the token is. Default: OSNIP_BENCH_HTTP_HEADERS."""
    body: SecretStr | None = None
    """The JSON to send, with the values "$text", "$position" and "$conversation". Default: OSNIP_BENCH_HTTP_BODY."""
    first_url: SecretStr | None = None
    """A step before `url`, whose reply is "$reply" in `body`. Default: OSNIP_BENCH_HTTP_FIRST_URL."""
    first_body: SecretStr | None = None
    """The JSON to send to `first_url`, as `body` is written. Default: OSNIP_BENCH_HTTP_FIRST_BODY."""
    restore_url: SecretStr | None = None
    """Where to post an answer, to have its values put back. Default: OSNIP_BENCH_HTTP_RESTORE_URL."""
    restore_body: SecretStr | None = None
    """The JSON to send there. "$reply" is the reply to the last text. Default: OSNIP_BENCH_HTTP_RESTORE_BODY."""
    restore_output: str | None = None
    """The field that holds the restored answer. Default: that of `output`."""
    retries: Annotated[int, Field(ge=0, le=20)] = 3
    """How often to try again after a time-out, a lost connection, a 429 or a 5xx."""

    @model_validator(mode="after")
    def _require_sound(self) -> Self:
        """The libraries' own errors would quote these values."""
        headers = self._headers()
        for option, url in self._given(*_STEPS).items():
            if not (address := parsed(url)):
                raise ValueError(f"The value of '{option}' is no http:// or https:// address")
            if (headers or address.username or address.password) and address.scheme == "http" and not is_loopback(url):
                raise ValueError(
                    "The token, headers or password would go unencrypted to another machine. Give an https:// address "
                    "or a tunnel on loopback, or leave them out if the service needs none"
                )
        named = {}
        for step, option in _STEPS.items():
            if getattr(self, option) and not getattr(self, step):
                raise ValueError(f"The option '{option}' needs '{step}'")
            named[option] = markers(self._template(option))
        if "$reply" in named["first_body"]:
            raise ValueError("""The value of 'first_body' holds "$reply", but no reply comes before it""")
        if ("$reply" in named["body"]) != bool(self.first_url):
            raise ValueError("""The option 'first_url' and a value "$reply" in 'body' need each other""")
        return self

    def sends_to(self) -> list[str]:
        return list(self._given(*_STEPS).values())

    def outside_state(self) -> str | None:
        """A new token is the same service. Another header may choose another policy, so the headers count."""
        return self.state_of(repr(self._given(*_STEPS, *_STEPS.values(), "headers")))

    def setup(self, context: Context) -> None:
        self.templates = {step: self._template(option) for step, option in _STEPS.items()}
        self.endpoints = {}
        for step, url in self._given(*_STEPS).items():
            who, hint = f"{WHO}, at {step},", f"Check {step}=, token= and {_STEPS[step]}=."
            if step == "url":
                who, hint = WHO, "Check url=, token=, input= and body=."
            if step != "restore_url" and self.templates[step] is None:
                hint += f" If it refuses the fields that a conversation's texts come with, add {_STEPS[step]}={{}}."
            self.endpoints[step] = Endpoint(url, self._headers(), self.timeout, self.retries, who, hint)

    def ask(self, text: str, position: str, dialogue: Dialogue) -> Any:
        usual = self.question(text, position, dialogue)
        values = {"$text": text, "$position": position, "$conversation": dialogue.id}
        if self.first_url:
            values["$reply"] = self._post("first_url", usual, values)
            self.require_success(values["$reply"], self.endpoints["first_url"].who)
        return self._post("url", usual, values)

    def finishes(self) -> bool:
        return bool(self.restore_url) or super().finishes()

    def restores(self, dialogue: Dialogue) -> bool:
        return bool(self.restore_url)

    def restore(self, answer: str, dialogue: Dialogue) -> str:
        values = {"$text": answer, "$position": "assistant", "$conversation": dialogue.id, "$reply": dialogue.reply}
        reply = self._post("restore_url", self.restoring_question(answer, dialogue), values)
        option = "restore_output" if self.restore_output else "output"
        return self.text_in(reply, self.endpoints["restore_url"].who, option)

    def _post(self, step: str, usual: dict[str, Any], values: dict[str, Any]) -> Any:
        """Send the step's template if it has one, and else the `usual` request."""
        try:
            body = usual if self.templates[step] is None else filled(self.templates[step], values)
        except KeyError as error:
            raise PluginError(f"{WHO} answered with nothing for {error} in {_STEPS[step]}=.") from None
        return self.endpoints[step].post(body)

    def _given(self, *options: str) -> dict[str, str]:
        values = {option: getattr(self, option) for option in options}
        return {option: value.get_secret_value() for option, value in values.items() if value is not None}

    def _template(self, option: str) -> Any:
        """Parse a request's JSON. One that does not say where the text goes gets it in the field `input`."""
        if not (value := getattr(self, option)):
            return None
        try:
            template = json.loads(value.get_secret_value())
            return template if "$text" in markers(template) else self.asked("$text", template)
        except (ValueError, TypeError, AttributeError):
            raise ValueError(
                f"The value of '{option}' is no JSON object that holds \"$text\" or can take the field '{self.input}'"
            ) from None

    def _headers(self) -> dict[str, str]:
        try:
            headers = json.loads(self.headers.get_secret_value()) if self.headers else {}
            is_sound = all(re.fullmatch(_HEADER, name) and re.fullmatch(_LINE, text) for name, text in headers.items())
        except (ValueError, TypeError, AttributeError):
            is_sound = False
        if not is_sound:
            raise ValueError("The value of 'headers' is no JSON object from names of headers to lines of ASCII")
        if self.token:
            if not re.fullmatch(_LINE, token := self.token.get_secret_value().strip()):
                raise ValueError("The value of 'token' is not one line of ASCII")
            headers = {name: text for name, text in headers.items() if name.lower() != self.header.lower()}
            headers[self.header] = f"Bearer {token}" if self.header.lower() == "authorization" else token
        return headers
