"""The user's service as a defense."""

import base64
import json
import logging
import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException
from threading import Timer
from typing import Annotated, Any, Self
from urllib.parse import quote, unquote, urlsplit

from pydantic import Field, SecretStr, model_validator
from urllib3 import BaseHTTPResponse, Retry, exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from osnip_bench import Context, Key, PluginError

from ._shared.sanitizer import MOST_BYTES, LiveSanitizer

WHO = "The service of the defense 'http'"
BACKOFF, LONGEST_PAUSE = 0.5, 30

# This warning quotes the URL and the reply's headers.
logging.getLogger("urllib3.connection").addFilter(lambda record: "Failed to parse headers" not in str(record.msg))


class _Transient(Exception):
    """One try failed in a way that the next may not."""


class Http(LiveSanitizer):
    """Posts {"text": ...} to your service for each prompt, which it answers in the same form."""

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
        self.target = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), safe="%/?:@!$&'()*+,;=[]")
        self.headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if url.username or url.password:
            login = unquote(f"{url.username}:{url.password or ''}")
            self.headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        if self.token:
            scheme = "Bearer " if self.header.lower() == "authorization" else ""
            self.headers[self.header] = scheme + self.token.get_secret_value().strip()
        self.outage = ""
        """Why the retries ran out. Every later prompt fails at once with it."""

    def rewrite(self, text: str, key: Key) -> str:
        if not text.strip():
            return text
        request = json.dumps(self.asked(text, json.loads(self._body()))).encode()
        retry = Retry(self.retries, backoff_factor=BACKOFF, backoff_max=LONGEST_PAUSE, retry_after_max=LONGEST_PAUSE)
        while not self.outage:
            response = None
            try:
                response, content = self._post(request)
                return self.rewrite_in(_answer(response.status, content), WHO)
            except _Transient as fault:
                if not retry.total:
                    self.outage = f"{WHO} {fault}, on try {self.retries + 1} of {self.retries + 1}."
                    break
            retry = retry.increment()
            try:
                retry.sleep(response)
            except exceptions.InvalidHeader:
                retry.sleep()
        raise PluginError(self.outage)

    def _body(self) -> str:
        return self.body.get_secret_value() if self.body else "{}"

    def _post(self, request: bytes) -> tuple[BaseHTTPResponse, bytes]:
        """Try once, and return the response with its content.

        A pool would log the URL, and its time-out applies to each read, which a reply that drips never reaches.
        """
        host, port, deadline = self.address.hostname or "", self.address.port, time.monotonic() + self.timeout
        connection = (
            HTTPSConnection(host, port or 443, timeout=self.timeout, ssl_context=self.tls)
            if self.tls
            else HTTPConnection(host, port or 80, timeout=self.timeout)
        )
        stage, fault, content = "could not be reached", "", bytearray()
        try:
            with closing(connection):
                connection.connect()
                stage = "broke off its answer"
                with _hanging_up(connection.sock, deadline):
                    connection.request("POST", self.target, request, self.headers, preload_content=False)
                    with connection.getresponse() as response:
                        for block in response.stream(decode_content=False):
                            content += block
                            if len(content) > MOST_BYTES:
                                raise PluginError(f"{WHO} answered with over {MOST_BYTES >> 20} MB.")
        except (OSError, HTTPException, exceptions.HTTPError, UnicodeError) as error:  # whose words may quote the URL
            fault = f"{stage} ({type(error).__name__})"
        if time.monotonic() >= deadline:
            fault = f"gave no answer within {self.timeout:g} s"
        if fault:
            raise _Transient(fault)
        return response, bytes(content)


@contextmanager
def _hanging_up(connected: Any, deadline: float) -> Iterator[None]:
    """Shut the socket down at the deadline, which ends any read that is under way."""

    def hang_up() -> None:
        with suppress(OSError):
            connected.shutdown(socket.SHUT_RDWR)

    timer = Timer(deadline - time.monotonic(), hang_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _answer(status: int, content: bytes) -> Any:
    """Return the JSON value of a reply that succeeded."""
    fault = f"answered with the status {status}"
    if status >= 500 or status in (408, 429):
        raise _Transient(fault)
    if 300 <= status < 400:
        raise PluginError(f"{WHO} {fault}. No redirect is followed, so give the final address.")
    if not 200 <= status < 300:
        raise PluginError(f"{WHO} {fault}. Check url=, token= and input=.")
    try:
        return json.loads(content)
    except ValueError:
        if content.lstrip().startswith((b"{", b"[")):  # nothing else shows the cut in a reply that states no length
            raise _Transient("answered with JSON that breaks off or is not valid") from None
        raise PluginError(f"{WHO} answered with something that is not JSON.") from None
