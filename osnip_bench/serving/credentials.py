"""Which key a server gets. The variables of OpenAI's client belong to OpenAI, or to OPENAI_BASE_URL."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from .._internal.consent import is_loopback
from .._internal.errors import InputError

KEY = "OSNIP_BENCH_SERVER_KEY"
OPENAI_KEY = "OPENAI_API_KEY"
_OPENAI_HEADERS = ("OPENAI_CUSTOM_HEADERS", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


def key_for(url: str) -> str | None:
    """Choose the key for a server, and refuse to send one where the network could read it."""
    if _is_openai(url) and (key := os.environ.get(OPENAI_KEY, "").strip()):
        return key
    key = os.environ.get(KEY, "").strip()
    if key and not _is_secure(url):
        raise InputError(
            f"{KEY} would go unencrypted to {urlsplit(url).hostname}. Give --server an https:// URL or a tunnel on "
            "loopback, or unset the variable if the server needs no key."
        )
    return key or None


@contextmanager
def environment_for(url: str) -> Iterator[None]:
    """Hide from a new client the variables that this server must not get. No argument turns all of them off."""
    allowed = _OPENAI_HEADERS if _is_openai(url) else ()
    names = [name for name in os.environ if name.startswith("OPENAI_") and name not in allowed]
    hidden = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _is_secure(url: str) -> bool:
    return urlsplit(url).scheme == "https" or is_loopback(url)


def _is_openai(url: str) -> bool:
    """The path must match too, as one gateway can serve several owners."""
    scheme, host, port, _ = place = _place(url)
    if (scheme, port) == ("https", 443) and re.fullmatch(r"([a-z]+\.)?api\.openai\.com", host):
        return True
    with suppress(ValueError):
        return _is_secure(url) and place == _place(os.environ.get("OPENAI_BASE_URL", "").strip())
    return False


def _place(url: str) -> tuple[str, str, int, str]:
    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return parts.scheme, parts.hostname or "", port, parts.path.rstrip("/")
