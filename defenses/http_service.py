"""The user's service as a defense."""

import base64
import json
import re
import ssl
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Annotated, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import Field, SecretStr, model_validator

from osnip_bench import Context, Key, PluginError

from ._shared.sanitizer import LiveSanitizer

WHO = "The service of the defense 'http'"
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30
MOST_BYTES = 1 << 26


class Http(LiveSanitizer):
    """Your service: a POST of {"text": ...} for each prompt, which it answers in the same form."""

    result_version = 1
    slow = True
    prefix = "OSNIP_BENCH_HTTP"
    private = ("url", "token", "body")

    url: SecretStr
    """Where to post. No redirect is followed, and no proxy is used. Default: OSNIP_BENCH_HTTP_URL."""
    token: SecretStr | None = None
    """It goes only over https or to loopback. Default: OSNIP_BENCH_HTTP_TOKEN."""
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] = "Authorization"
    """The header that takes the token. In Authorization, it follows the word Bearer."""
    body: SecretStr | None = None
    """A JSON object of other fields to send. Default: OSNIP_BENCH_HTTP_BODY."""
    retries: Annotated[int, Field(ge=0, le=20)] = 3
    """How often to try again after a time-out, a lost connection, a 429 or a 5xx."""

    @model_validator(mode="after")
    def _require_sound(self) -> Self:
        """The libraries' own errors would quote these values."""
        try:
            url = urlsplit(self.url.get_secret_value())
            is_url = url.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", url.hostname or "") and url.port != 0
        except ValueError:
            is_url = False
        if not is_url:
            raise ValueError("The value of 'url' is no http:// or https:// address")
        if self.token and not re.fullmatch(r"[ -~]+", self.token.get_secret_value().strip()):
            raise ValueError("The value of 'token' is not one line of ASCII")
        if (self.token or url.username or url.password) and url.scheme == "http" and self.sends_elsewhere():
            raise ValueError(
                "The token or password would go unencrypted to another machine. Give an https:// address or a tunnel "
                "on loopback, or leave it out if the service needs none"
            )
        try:
            self.asked("", json.loads(self._body()))
        except (ValueError, TypeError, AttributeError):
            raise ValueError(f"The value of 'body' is no JSON object that can take the field '{self.input}'") from None
        return self

    def sends_to(self) -> list[str]:
        return [self.url.get_secret_value()]

    def outside_state(self) -> str | None:
        return self.state_of(self.url.get_secret_value(), self._body())

    def setup(self, context: Context) -> None:
        url = self.address = urlsplit(self.url.get_secret_value())
        self.tls = ssl.create_default_context() if url.scheme == "https" else None
        self.target = quote((url.path or "/") + f"?{url.query}" * bool(url.query), safe="%/?:@!$&'()*+,;=[]")
        self.headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if url.username or url.password:
            login = unquote(f"{url.username}:{url.password or ''}")
            self.headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        if self.token:
            scheme = "Bearer " * (self.header.lower() == "authorization")
            self.headers[self.header] = scheme + self.token.get_secret_value().strip()
        self.outage = ""
        """Why the retries ran out. Every later prompt fails at once with it."""

    def rewrite(self, text: str, key: Key) -> str:
        if not text.strip():
            return text
        content = self._answer(json.dumps(self.asked(text, json.loads(self._body()))).encode())
        try:
            answer = json.loads(content)
        except ValueError:
            raise PluginError(f"{WHO} answered with something that is not JSON.") from None
        return self.rewrite_in(answer, WHO)

    def _body(self) -> str:
        return self.body.get_secret_value() if self.body else "{}"

    def _answer(self, request: bytes) -> bytes:
        tries = 0
        while not self.outage:
            pause, tries = FIRST_PAUSE * 2**tries, tries + 1
            try:
                status, wait, content = self._post(request)
            except TimeoutError:
                fault = f"gave no answer within {self.timeout:g} s"
            except (OSError, HTTPException, UnicodeError) as error:
                fault = f"could not be reached ({type(error).__name__})"
            else:
                if 200 <= status < 300:
                    return content
                fault = f"answered with the status {status}"
                if 300 <= status < 400:
                    raise PluginError(f"{WHO} {fault}. No redirect is followed, so give the final address.")
                if status < 500 and status not in (408, 429):
                    raise PluginError(f"{WHO} {fault}. Check url=, token= and input=.")
                pause = int(wait) if wait.isdecimal() else pause
            if tries > self.retries:
                self.outage = f"{WHO} {fault}, on try {tries} of {tries}."
            else:
                time.sleep(min(pause, LONGEST_PAUSE))
        raise PluginError(self.outage)

    def _post(self, request: bytes) -> tuple[int, str, bytes]:
        """The status, the header Retry-After, and the content."""
        host, port, deadline = self.address.hostname or "", self.address.port, time.monotonic() + self.timeout
        connection = (
            HTTPSConnection(host, port or 443, timeout=self.timeout, context=self.tls)
            if self.tls
            else HTTPConnection(host, port or 80, timeout=self.timeout)
        )
        with closing(connection):
            connection.request("POST", self.target, request, self.headers)
            with connection.getresponse() as response:
                content = bytearray()
                while block := response.read1(1 << 16):
                    content += block
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(content) > MOST_BYTES:
                        raise PluginError(f"{WHO} answered with over {MOST_BYTES >> 20} MB.")
                return response.status, response.getheader("Retry-After", ""), bytes(content)
