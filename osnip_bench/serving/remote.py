"""An OpenAI-compatible server. It gets the framed prompt on `/completions`, as text or as vLLM's `prompt_embeds`."""

import base64
import io
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any, NoReturn
from urllib.parse import urlsplit

import torch

from .._internal.consent import is_loopback, refusal
from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.settings import Settings
from .._internal.storage import digest
from ..model.generation import template_around
from ..model.served import Model
from ..plugins.client import Message
from .credentials import KEY, OPENAI_KEY, environment_for, key_for
from .server import Server, Turn

RETRIES = 3
_ONLY_ANSWERS = "It needs the model in this process, as for log-probabilities or timing, and --server only answers."
_ADVICE = {
    401: f"Set {KEY} to its key. {OPENAI_KEY} goes only to OpenAI or OPENAI_BASE_URL, and not over remote plain HTTP.",
    403: f"Set {KEY} (for OpenAI or OPENAI_BASE_URL, {OPENAI_KEY}) to a key that may use this model.",
    404: "Check --server-model, and that the URL has /completions under it. It usually ends in /v1.",
    429: "Lower --server-requests.",
}
_VECTORS = "This defense sends vectors, which need vLLM started with --enable-prompt-embeds."


def check_server(settings: Settings, own_text: bool = False) -> None:
    """Refuses a run that cannot or must not reach its server. It connects to nothing."""
    if not settings.server:
        if settings.server_model:
            raise InputError("--server-model needs --server.")
        if settings.server_version:
            raise InputError("--server-version needs --server.")
        return
    if (own_text or settings.is_private) and not is_loopback(settings.server) and not settings.allow_cleartext:
        raise refusal("The control `none`", f"{urlsplit(settings.server).hostname}, which is not loopback")
    key_for(settings.server)
    if not find_spec("openai"):
        raise InputError("--server needs the package openai. Install it with: pip install 'osnip-bench[server]'")


def describe_server(settings: Settings, model: Model) -> dict[str, str] | None:
    """For a record's spec. An unusual path stands as its hash, since gateways put tokens there."""
    if not settings.server:
        return None
    parts = urlsplit(settings.server)
    path = parts.path.rstrip("/")
    shown = path if path in ("", "/v1") else f"/[{digest(path)[:8]}]"
    server = {"url": f"{parts.scheme}://{parts.netloc}{shown}", "model": settings.server_model or model.name}
    if settings.server_version:
        server["version"] = settings.server_version
    return server


class Weightless(Model):
    """What benchmarks get beside a remote server: the tokenizer and the table, and no weights to measure instead."""

    def __init__(self, whole: Model) -> None:
        vars(self).update(vars(whole))
        self._whole = whole

    tokenizer: Any = property(lambda self: self._whole.tokenizer)
    table: Any = property(lambda self: self._whole.table)
    network: Any = property(lambda self: self.load("AutoModelForCausalLM"))

    def load(self, auto_class: str) -> NoReturn:
        raise NotApplicable(_ONLY_ANSWERS)


class RemoteServer(Server):
    """`model` gives the tokenizer and the table. With `is_control`, the clean tokens go as text."""

    def __init__(self, model: Model, settings: Settings, is_control: bool = False) -> None:
        super().__init__(model)
        self._settings, self._is_control = settings, is_control

    @property
    def model(self) -> Model:
        raise NotApplicable(_ONLY_ANSWERS)

    def answer(self, messages: Sequence[Message], turns: Sequence[Turn], new_tokens: int) -> list[str]:
        if any(message.layer is not None for message in messages):
            raise NotApplicable("A split defense sends the states of a block, and --server takes text or embeddings.")
        prompts = [self._prompt(message, turn) for message, turn in zip(messages, turns, strict=True)]
        with _quiet(), self._connect() as client, ThreadPoolExecutor(self._settings.server_requests) as pool:
            return list(pool.map(partial(self._ask, client, new_tokens), prompts))

    def _connect(self) -> Any:
        import openai

        url = str(self._settings.server)
        key = key_for(url)
        with environment_for(url):
            return openai.OpenAI(
                base_url=url,
                api_key=key or "unused",
                timeout=self._settings.server_timeout,
                max_retries=RETRIES,
                # A proxy or a redirect would take the prompts to a machine that `check_server` never saw.
                http_client=openai.DefaultHttpxClient(trust_env=not is_loopback(url), follow_redirects=False),
            )

    def _prompt(self, message: Message, turn: Turn) -> str | torch.Tensor:
        """The template is applied here, so that the answer goes on from the turn's opening."""
        model, frame = self._model, turn.frame
        tokenizer, room = model.tokenizer, turn.room
        if message.rewrite is not None:
            text = tokenizer.cut(message.rewrite.text, room)
        elif self._is_control:
            text = tokenizer.decode(message.tokens.ids[:room])
        else:
            vectors = torch.cat([model.embed(frame.head), message.embeddings[:room], model.embed(frame.tail)])
            return (vectors if len(vectors) else model.embed(tokenizer.opening)).to(model.dtype)
        head, tail = template_around(tokenizer, turn.before, turn.after)
        added_by_server = tokenizer.hf.decode(tokenizer.prefix)
        return head.removeprefix(added_by_server) + text + tail + turn.opening

    def _ask(self, client: Any, new_tokens: int, prompt: str | torch.Tensor) -> str:
        from openai.types import Completion

        is_text, name = isinstance(prompt, str), self._settings.server_model or self._model.name
        body = {"model": name, "max_tokens": new_tokens, "temperature": 0, "frequency_penalty": 0}
        body |= {"prompt": prompt} if isinstance(prompt, str) else {"prompt_embeds": _saved(prompt)}
        fault = None
        try:  # not `completions.create`, which openai deprecates although these servers keep the route
            reply = client.post("/completions", body={"prompt": None} | body, cast_to=Completion)
        except Exception as error:
            fault = _kind_of(error, is_text)
        if fault:  # raised out here, so that it holds no link to an error that may quote a prompt or the key
            raise PluginError(fault)
        choices = getattr(reply, "choices", None)
        choice = choices[0] if isinstance(choices, list) and len(choices) == 1 else None
        if not isinstance(text := getattr(choice, "text", None), str):
            raise PluginError("The server's reply is not one completion. Check the URL of --server.")
        if getattr(choice, "finish_reason", None) in ("content_filter", "abort", "error"):
            raise PluginError("The server filtered or broke off an answer.")
        if not is_text and getattr(getattr(reply, "usage", None), "prompt_tokens", None) != len(prompt):
            raise PluginError(f"The server's count of prompt tokens does not show that it read the vectors. {_VECTORS}")
        return text


def _saved(vectors: torch.Tensor) -> str:
    """vLLM's form of `[tokens, width]`. It is a clone, as a view would save its whole storage."""
    saved = io.BytesIO()
    torch.save(vectors.clone(), saved)
    return base64.b64encode(saved.getvalue()).decode()


def _kind_of(error: Exception, is_text: bool) -> str:
    """What went wrong, in none of the server's own words."""
    import openai

    tries = f"in {RETRIES + 1} tries"
    if isinstance(error, openai.APITimeoutError):
        return f"The server timed out {tries}. Raise --server-timeout, or lower --server-requests."
    if isinstance(error, openai.APIConnectionError):
        return f"The server could not be reached {tries}. Check that it runs at the URL of --server."
    if not isinstance(error, openai.APIStatusError):
        return f"The request to the server raised {type(error).__name__}."
    status = error.status_code
    if status < 400:
        return f"The server redirects (HTTP {status}), which is never followed. Give --server the final URL."
    other = "Its own log has the reason." + " Check --server-model." * (status < 500) + f" {_VECTORS}" * (not is_text)
    retried = f" {tries}" * (status == 429 or status >= 500)
    return f"The server answered HTTP {status}{retried}. {_ADVICE.get(status, other)}"


@contextmanager
def _quiet() -> Iterator[None]:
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
