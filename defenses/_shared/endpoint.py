"""Posting JSON to one address of the user's service. No error or log quotes the address, a header or a reply."""

import base64
import json
import logging
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPException
from threading import Timer
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from urllib3 import BaseHTTPResponse, Retry, exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from osnip_bench import InputError, PluginError
from osnip_bench._unstable import is_loopback

from .sanitizer import MOST_BYTES

BACKOFF, LONGEST_PAUSE = 0.5, 30

# This warning quotes the URL and the reply's headers.
logging.getLogger("urllib3.connection").addFilter(lambda record: "Failed to parse headers" not in str(record.msg))


class _Transient(Exception):
    """One try failed in a way that the next may not."""


def parsed(url: str) -> SplitResult | None:
    """Split an http:// or https:// address. The libraries' own errors would quote one that is not."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:-]+", parts.hostname or "") and parts.port != 0:
            return parts
    return None


def proxy_for(url: str) -> SplitResult | None:
    """Find the environment's proxy for an address. Loopback has none, as text for it must stay on this machine."""
    address, proxies = urlsplit(url), getproxies_environment()
    proxy = proxies.get(address.scheme)
    if not proxy or is_loopback(url) or proxy_bypass_environment(address.netloc.rpartition("@")[2], proxies):
        return None
    if not (parts := parsed(proxy if "://" in proxy else f"http://{proxy}")) or parts.scheme != "http":
        raise InputError(
            f"{address.scheme.upper()}_PROXY is no http:// address, and the defense 'http' takes no other proxy. "
            "Change it, or add the service's host to NO_PROXY."
        )
    return parts


class Endpoint:
    """An endpoint is one address. `who` names it in errors, and `hint` names the options that shape its request."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float, retries: int, who: str, hint: str) -> None:
        self.who, self._hint, self._timeout, self._retries = who, hint, timeout, retries
        address = self._address = urlsplit(url)
        self._proxy = proxy_for(url)
        self._tls = ssl.create_default_context() if address.scheme == "https" else None
        query = f"?{address.query}" if address.query else ""
        self._target = quote((address.path or "/") + query, safe="%/?:@!$&'()*+,;=[]")
        usual = {"Content-Type": "application/json", "Accept": "application/json"} | _login("Authorization", address)
        given = set(map(str.lower, headers))
        self._headers = {name: value for name, value in usual.items() if name.lower() not in given} | dict(headers)
        if self._proxy and not self._tls:
            self._target = f"http://{address.netloc.rpartition('@')[2]}{self._target}"
            self._headers |= _login("Proxy-Authorization", self._proxy)
        self._outage = ""
        """Why the retries ran out. Every later request fails at once with it."""

    def post(self, body: Any) -> Any:
        """Return the JSON value of the reply."""
        request = json.dumps(body).encode()
        retry = Retry(self._retries, backoff_factor=BACKOFF, backoff_max=LONGEST_PAUSE, retry_after_max=LONGEST_PAUSE)
        while not self._outage:
            response = None
            try:
                response, content = self._try(request)
                return self._value(response.status, content)
            except _Transient as fault:
                if not retry.total:
                    self._outage = f"{self.who} {fault}, on try {self._retries + 1} of {self._retries + 1}."
                    break
            retry = retry.increment()
            try:
                retry.sleep(response)
            except exceptions.InvalidHeader:
                retry.sleep()
        raise PluginError(self._outage)

    def _connection(self) -> HTTPConnection:
        host, port = self._address.hostname or "", self._address.port or (443 if self._tls else 80)
        first_hop = (self._proxy.hostname or "", self._proxy.port or 80) if self._proxy else (host, port)
        if not self._tls:
            return HTTPConnection(*first_hop, timeout=self._timeout)
        connection = HTTPSConnection(*first_hop, timeout=self._timeout, ssl_context=self._tls)
        if self._proxy:
            connection.set_tunnel(host, port, _login("Proxy-Authorization", self._proxy))
        return connection

    def _try(self, request: bytes) -> tuple[BaseHTTPResponse, bytes]:
        """Try once, and return the response with its content.

        A pool would log the URL, and its time-out applies to each read, which a reply that drips never reaches.
        """
        deadline, fault, content = time.monotonic() + self._timeout, "", bytearray()
        stage = "could not be reached through the environment's proxy" if self._proxy else "could not be reached"
        try:
            with closing(self._connection()) as connection:
                connection.connect()
                stage = "broke off its answer"
                with _hanging_up(connection.sock, deadline):
                    connection.request("POST", self._target, request, self._headers, preload_content=False)
                    with connection.getresponse() as response:
                        for block in response.stream(decode_content=False):
                            content += block
                            if len(content) > MOST_BYTES:
                                raise PluginError(f"{self.who} answered with over {MOST_BYTES >> 20} MB.")
        except (OSError, HTTPException, exceptions.HTTPError, UnicodeError) as error:  # whose words may quote the URL
            fault = f"{stage} ({type(error).__name__})"
        if time.monotonic() >= deadline:
            fault = f"gave no answer within {self._timeout:g} s"
        if fault:
            raise _Transient(fault)
        return response, bytes(content)

    def _value(self, status: int, content: bytes) -> Any:
        fault = f"answered with the status {status}"
        if self._proxy and not self._tls:
            fault += ", or the environment's proxy did"
        if status >= 500 or status in (408, 429):
            raise _Transient(fault)
        if 300 <= status < 400:
            raise PluginError(f"{self.who} {fault}. No redirect is followed, so give the final address.")
        if not 200 <= status < 300:
            raise PluginError(f"{self.who} {fault}. {self._hint}")
        try:
            return json.loads(content)
        except ValueError:
            if content.lstrip().startswith((b"{", b"[")):  # nothing else shows the cut in a reply that states no length
                raise _Transient("answered with JSON that breaks off or is not valid") from None
            raise PluginError(f"{self.who} answered with something that is not JSON.") from None


def _login(header: str, address: SplitResult) -> dict[str, str]:
    if not (address.username or address.password):
        return {}
    login = unquote(f"{address.username}:{address.password or ''}")
    return {header: f"Basic {base64.b64encode(login.encode()).decode()}"}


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
