"""The connection to an OpenAI-compatible server: its retries, the fields that it takes, and its faults."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

from .._internal.consent import is_loopback
from .._internal.errors import PluginError
from .._internal.printable import printable
from .._internal.settings import Settings
from .credentials import KEY, OPENAI_KEY, environment_for, key_for

Json = dict[str, Any]
_T = TypeVar("_T")

PAUSES = (1, 2, 4, 8, 15, 30)
"""The seconds before each retry. Together they outlast a server's restart."""
FEW_TRIES = 3
"""For a time-out, which has waited already, and for a server that has never answered."""
LONGEST_PAUSE = 120
NEUTRAL: Json = {
    "temperature": 0,
    "seed": 0,
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "repetition_penalty": 1,  # vLLM
    "repeat_penalty": 1,  # llama.cpp
}
"""Fields that turn off a model's own defaults. A server gets those that it does not refuse."""
NO_REASONING: Json = {"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}
VECTORS = "This defense sends vectors, which need vLLM started with --enable-prompt-embeds."
_PROBE, _PROBE_TOKENS, _NAME_LENGTH = "Say OK.", 8, 200
_WHY_NOT_CHAT = " A run goes there if a defense sends vectors, or if --model has no chat template: see --server-api."
_ADVICE = {
    401: f"Set {KEY} to its key. {OPENAI_KEY} goes only to OpenAI or OPENAI_BASE_URL, and not over remote plain HTTP.",
    403: f"Set {KEY} (for OpenAI or OPENAI_BASE_URL, {OPENAI_KEY}) to a key that may use this model.",
    404: "Check --server-model, and that the URL has {path} under it. It usually ends in /v1.",
    429: "Lower --server-requests.",
}


class _Refused(PluginError):
    """The server does not take the request as it is."""


class Terms(NamedTuple):
    """Says how a server is to be asked, as its reply to an invented request showed."""

    length: str
    """Its name for the field of the longest answer."""
    fields: Json
    reply: Json


class Connection:
    """One run's connection to one model of a server, by one API. No error holds a word of the server's."""

    def __init__(self, settings: Settings, model: str, is_chat: bool) -> None:
        self._settings, self.model, self._is_chat = settings, model, is_chat
        self._path = "/chat/completions" if is_chat else "/completions"
        self._has_answered, self._given_up = False, threading.Event()
        self.read_whole = 0
        """The bytes of the longest request that the server was seen to read whole."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def terms(self) -> Terms:
        """Find the fields that the server takes: vLLM needs some that OpenAI and `transformers serve` refuse."""
        wanted = NEUTRAL | (NO_REASONING if self._is_chat else {})
        asked = {"messages": [{"role": "user", "content": _PROBE}]} if self._is_chat else {"prompt": _PROBE}

        def attempt(length: str, fields: Json) -> Terms:
            return Terms(length, fields, self._post({"model": self.model, length: _PROBE_TOKENS, **asked, **fields}))

        with quiet_http():
            with suppress(_Refused):
                return attempt("max_tokens", wanted)
            try:
                terms = attempt("max_tokens", {})
            except _Refused:
                terms = attempt("max_completion_tokens", {})
            for name, value in wanted.items():
                with suppress(_Refused):
                    terms = attempt(terms.length, terms.fields | {name: value})
        return terms

    @property
    def answers_as(self) -> str | None:
        """The model that the server's replies name. It is read from the invented request's, so it quotes no prompt."""
        name = self.terms.reply.get("model")
        if not name or not isinstance(name, str):
            return None
        key = key_for(str(self._settings.server))
        return printable(name.replace(key, "[key]") if key else name)[:_NAME_LENGTH]

    def ask(self, bodies: Sequence[Json], read: Callable[[Json, Json], _T]) -> list[_T]:
        """Send the bodies side by side, and `read` each with its reply. The first fault ends them all.

        A body's `max_tokens`, `temperature` and `seed` go as far as the server takes them.
        """
        terms = self.terms
        faults: list[PluginError] = []

        def one(body: Json) -> Any:
            own = {name: value for name, value in body.items() if name in terms.fields or name not in NEUTRAL}
            own[terms.length] = own.pop("max_tokens")
            try:
                if self._given_up.is_set():
                    return None
                reply = self._post({"model": self.model, **terms.fields, **own})
                if reply.get("model") != terms.reply.get("model"):
                    raise PluginError(
                        "The server's replies name more than one model, so its answers cannot be compared. Give "
                        "--server-model the name of a single model, with no fallback."
                    )
                return read(body, reply)
            except PluginError as fault:
                faults.append(fault)
                self._given_up.set()

        try:
            with quiet_http(), ThreadPoolExecutor(self._settings.server_requests) as pool:
                try:
                    results = list(pool.map(one, bodies))
                finally:  # an interrupt must not wait for the pauses
                    self._given_up.set()
        finally:
            self._given_up.clear()
        if faults:
            raise faults[0]
        return results

    @cached_property
    def _client(self) -> Any:
        import openai

        url = str(self._settings.server)
        key = key_for(url)
        with environment_for(url):
            return openai.OpenAI(
                base_url=url,
                api_key=key or "unused",
                timeout=self._settings.server_timeout,
                max_retries=0,  # its own cannot treat a time-out apart, and its pauses cannot be cut short
                # A proxy or a redirect would take the prompts to a machine that `check_server` never saw.
                http_client=openai.DefaultHttpxClient(trust_env=not is_loopback(url), follow_redirects=False),
            )

    def _post(self, body: Json) -> Json:
        tries = 0
        while True:
            tries += 1
            try:  # not `completions.create`, which openai deprecates although these servers keep the route
                reply = self._client.post(self._path, body=body, cast_to=object)
            except Exception as error:
                pause, fault = self._pause(error, tries), self._fault(error, tries, body)
            else:
                self._has_answered = True
                return reply if isinstance(reply, dict) else {}
            if pause is None or self._given_up.wait(pause):
                raise fault  # out here, so that it holds no link to an error that may quote a prompt or the key

    def _pause(self, error: Exception, tries: int) -> float | None:
        """Return the seconds to wait before the next try, or None if there is to be none."""
        import openai
        from urllib3.exceptions import InvalidHeader
        from urllib3.util import Retry

        if tries > len(PAUSES):
            return None
        if isinstance(error, openai.APIConnectionError):
            is_brief = isinstance(error, openai.APITimeoutError) or not self._has_answered
            return None if is_brief and tries >= FEW_TRIES else PAUSES[tries - 1]
        if not isinstance(error, openai.APIStatusError) or error.status_code not in (408, 429, *range(500, 600)):
            return None
        with suppress(InvalidHeader):
            asked = Retry().parse_retry_after(error.response.headers.get("Retry-After", "0"))
            return max(PAUSES[tries - 1], min(asked, LONGEST_PAUSE))
        return PAUSES[tries - 1]

    def _fault(self, error: Exception, tries: int, body: Mapping[str, Any]) -> PluginError:
        import openai

        tried = f" in {tries} tries" if tries > 1 else ""
        if isinstance(error, openai.APITimeoutError):
            return PluginError(f"The server timed out{tried}. Raise --server-timeout, or lower --server-requests.")
        if isinstance(error, openai.APIConnectionError):
            return PluginError(f"The server could not be reached{tried}. Check that it runs at the URL of --server.")
        if not isinstance(error, openai.APIStatusError):
            return PluginError(f"The request to the server raised {type(error).__name__}.")
        if (status := error.status_code) < 400:
            return PluginError(
                f"The server redirects (HTTP {status}), which is never followed. Give --server the final URL."
            )
        advice = _ADVICE.get(status, "Its own log has the reason.").format(path=self._path)
        is_refused = status in (400, 422)
        if status == 404:
            advice += " If it has only /completions, give --server-api completions." if self._is_chat else _WHY_NOT_CHAT
        elif "prompt_embeds" in body and status not in _ADVICE:
            advice += f" {VECTORS}"
        elif is_refused and "terms" not in vars(self):
            advice += " Check --server-model."
        elif is_refused:
            advice += " The request may be too long for its context" + (
                ", or its model may take no tools." if body.get("tools") else "."
            )
        return (_Refused if is_refused else PluginError)(f"The server answered HTTP {status}{tried}. {advice}")


@contextmanager
def quiet_http() -> Iterator[None]:
    """Below warnings, these libraries log the URL, the prompts and the server's headers."""
    levels = {
        (logger := logging.getLogger(name)): logger.level
        for name in ("openai", "httpx", "httpx2", "httpcore", "httpcore2")
    }
    try:
        for logger in levels:
            logger.setLevel(logging.WARNING)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
