"""An OpenAI-compatible server. Text goes as Chat Completions, and vectors as completions, in vLLM's form."""

import base64
import io
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any, NoReturn
from urllib.parse import urlsplit

import torch

from .._internal.consent import FORWARDING, is_loopback, refusal
from .._internal.errors import InputError, NotApplicable, PluginError
from .._internal.flag import Flag
from .._internal.resources import shared
from .._internal.settings import Settings
from .._internal.storage import digest
from ..model.batches import Draw
from ..model.chat_template import Chat, calls_in, content_of
from ..model.generation import template_around
from ..model.served import Model
from ..plugins.client import Message
from ..plugins.defense import Defense
from ..records.schema import CONTROL
from ..registry.loading import label, name_of
from .connection import VECTORS, Connection, Json
from .credentials import key_for
from .server import Reply, Server, Turn, said

BEGIN = '\n\nBegin your answer with "{}".'
"""Asks a chat server for an answer's opening, which most of them cannot be given."""
PREAMBLE_TOKENS, CALL_TOKENS = 16, 128
"""The further room for what a model says before an opening, and for a tool call, which is lost if it is cut."""
CHECKED_BYTES = 512
"""A shorter request fits any server."""
_FORWARDED = ("tools", "tool_choice", "parallel_tool_calls", "response_format")
"""What goes along with a request's messages. The rest does not reach the model, or is ours to set."""
_CLOUD_MODEL = re.compile(r":(.*-)?cloud\Z", re.IGNORECASE)
_ONLY_ANSWERS = "It needs the model in this process, as for log-probabilities or timing, and --server only answers."
_PADDING = " 1 2 3 4"
_NO_COMPLETION = "The server's reply is not one completion. Check the URL of --server."
log = logging.getLogger(__name__)


def check_server(settings: Settings, own_text: bool = False) -> None:
    """Refuses a run that cannot or must not reach its server. It connects to nothing."""
    if not settings.server:
        for name in ("server_model", "server_version", "server_api"):
            if getattr(settings, name):
                raise InputError(f"--{name.replace('_', '-')} needs --server.")
        return
    if (own_text or settings.is_private) and not settings.allow_cleartext:
        if not is_loopback(settings.server):
            raise refusal("The control `none`", f"{urlsplit(settings.server).hostname}, which is not loopback")
        if _CLOUD_MODEL.search(settings.server_model or ""):
            raise refusal("The control `none`", f"{settings.server_model}, which Ollama runs in its cloud")
    key_for(settings.server)


def with_server_api(settings: Settings, defenses: Iterable[Defense]) -> Settings:
    """Send all of a run as completions if any of its defenses sends vectors, so that the control goes the same way."""
    vectors = [defense for defense in defenses if defense.kind in ("embedding", "resized")]
    vectors = [defense for defense in vectors if name_of(defense) != CONTROL]
    if not settings.server or not vectors:
        return settings
    if settings.server_api == "chat":
        raise InputError(f"{label(vectors[0])} sends vectors, which --server-api chat cannot carry.")
    return settings.model_copy(update={"server_api": "completions"})


def _is_chat(settings: Settings, model: Model) -> bool:
    """A server cannot chat with a base model, which is what it runs if the user names no other."""
    if settings.server_api:
        return settings.server_api == "chat"
    return settings.server_model not in (None, model.name) or bool(model.tokenizer.hf.chat_template)


def describe_server(settings: Settings, model: Model) -> dict[str, str] | None:
    """For a record's spec. An unusual path stands as its hash, since gateways put tokens there."""
    if not settings.server:
        return None
    parts = urlsplit(settings.server)
    path = parts.path.rstrip("/")
    shown = path if path in ("", "/v1") else f"/[{digest(path)[:8]}]"
    server = {"url": f"{parts.scheme}://{parts.netloc}{shown}", "model": settings.server_model or model.name}
    server["api"] = "chat" if _is_chat(settings, model) else "completions"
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
        self._settings, self._is_control, self._is_chat = settings, is_control, _is_chat(settings, model)

    @property
    def model(self) -> Model:
        raise NotApplicable(_ONLY_ANSWERS)

    def caching(self, is_public: bool) -> Server:
        return self

    def answer(
        self, messages: Sequence[Message], turns: Sequence[Turn], new_tokens: int, draws: Sequence[Draw] = ()
    ) -> list[str]:
        if any(message.layer is not None for message in messages):
            raise NotApplicable("A split defense sends the states of a block, and --server takes text or embeddings.")
        rows = [(self._sent(message, turn), turn) for message, turn in zip(messages, turns, strict=True)]
        if not self._is_chat:
            return self._complete([self._framed(*row) for row in rows], new_tokens, draws)
        if not all(isinstance(sent, str) for sent, _ in rows):
            raise NotApplicable("The defense sends vectors, which a chat cannot carry. Give --server-api completions.")
        bodies = []
        for text, turn in rows:
            asked, room = f"{turn.before}{text}{turn.after}", new_tokens
            if opening := turn.opening.strip():
                asked += BEGIN.format(opening)
                room += len(self._model.tokenizer.encode(opening)) + PREAMBLE_TOKENS
            bodies.append({"messages": [{"role": "user", "content": asked}], "max_tokens": room})
        answers = map(content_of, self._chat(bodies, draws))
        return [_after(turn.opening.strip(), answer) for turn, answer in zip(turns, answers, strict=True)]

    def reply(self, chats: Sequence[Chat], new_tokens: int, draws: Sequence[Draw] = ()) -> list[Reply]:
        if not self._is_chat:
            texts = self._complete([self._without_bos(self._template.text(chat)) for chat in chats], new_tokens, draws)
            return [Reply(said(text)) for text in texts]
        bodies = [
            {name: chat[name] for name in ("messages", *_FORWARDED) if chat.get(name) not in (None, [])}
            | {"max_tokens": new_tokens + (CALL_TOKENS if chat.get("tools") else 0)}
            for chat in chats
        ]
        return list(map(Reply, self._chat(bodies, draws)))

    def flags(self) -> list[Flag]:
        connection, messages = self._connection, []
        if name := connection.answers_as:
            asked = connection.model.casefold()
            is_same = asked in name.casefold() or name.casefold() in asked
            messages.append(
                f"The server's replies name the model {name}{'' if is_same else ', not the one asked for'}."
            )
        if "temperature" not in connection.terms.fields:
            messages.append("The server refuses a temperature, so it sampled every answer at its own.")
        if not _prompt_tokens(connection.terms.reply):
            messages.append("The server does not count a prompt's tokens, so it may have cut one unnoticed.")
        return [Flag("server", " ".join(messages))] if messages else []

    @cached_property
    def _connection(self) -> Connection:
        settings, name = self._settings, self._settings.server_model or self._model.name

        def start() -> Connection:
            if settings.is_private and not settings.allow_cleartext:
                log.warning("The server of --server gets your own text unprotected. %s", FORWARDING)
            return Connection(settings, name, self._is_chat)

        key = "server", settings.server, name, self._is_chat, settings.server_requests, settings.server_timeout
        connection: Connection = shared(key, start, self).value
        return connection

    def _sent(self, message: Message, turn: Turn) -> str | torch.Tensor:
        if message.rewrite is not None:
            return self._model.tokenizer.cut(message.rewrite.text, turn.room)
        if self._is_control:
            return self._model.tokenizer.decode(message.tokens.ids[: turn.room])
        return message.embeddings[: turn.room]

    def _framed(self, sent: str | torch.Tensor, turn: Turn) -> str | torch.Tensor:
        """The template is applied here, so that a completion goes on from the turn's opening."""
        model = self._model
        if isinstance(sent, str):
            head, tail = template_around(model.tokenizer, turn.before, turn.after)
            return self._without_bos(head) + sent + tail + turn.opening
        vectors = torch.cat([model.embed(turn.frame.head), sent, model.embed(turn.frame.tail)])
        return (vectors if len(vectors) else model.embed(model.tokenizer.opening)).to(model.dtype)

    def _without_bos(self, text: str) -> str:
        """The server adds its own."""
        return text.removeprefix(self._model.tokenizer.hf.decode(self._model.tokenizer.prefix))

    def _complete(self, prompts: Sequence[str | torch.Tensor], new_tokens: int, draws: Sequence[Draw]) -> list[str]:
        bodies: list[Json] = []
        counts = {}
        for prompt in prompts:
            if isinstance(prompt, str):
                bodies.append({"prompt": prompt, "max_tokens": new_tokens})
                counts[prompt] = len(self._model.tokenizer.hf(prompt)["input_ids"])
            else:
                bodies.append({"prompt": None, "prompt_embeds": (saved := _saved(prompt)), "max_tokens": new_tokens})
                counts[saved] = len(prompt)

        def read(body: Json, reply: Json) -> str:
            if not isinstance(text := _choice(reply).get("text"), str):
                raise PluginError(_NO_COMPLETION)
            counted, expected = _prompt_tokens(reply), counts[body.get("prompt_embeds") or body["prompt"]]
            if "prompt_embeds" in body and counted != expected:
                raise PluginError(
                    f"The server's count of prompt tokens does not show that it read the vectors. {VECTORS}"
                )
            if counted and abs(counted - expected) > max(2, expected // 50):  # tokenizers differ a little
                raise PluginError(
                    f"The server read {counted} tokens of a prompt that has {expected}. It cuts prompts, runs another "
                    "model than --model, or applies a chat template to /completions, as Ollama does. For text, give "
                    "--server-api chat."
                )
            return text

        return self._connection.ask(_drawn(bodies, draws), read)

    def _chat(self, bodies: Sequence[Json], draws: Sequence[Draw]) -> list[Json]:
        found = self._connection.ask(
            _drawn(bodies, draws), lambda body, reply: (body, _message(reply), _prompt_tokens(reply))
        )
        if found:
            body, _, counted = max(found, key=lambda row: _size(row[0]))
            self._require_whole(body, counted)
        return [message for _, message, _ in found]

    def _require_whole(self, body: Json, counted: int) -> None:
        """Send a request again with a few more words in its oldest turn. If the count does not rise, it was cut.

        That needs no tokenizer of the server's. Ollama drops the oldest turns first, and keeps the system message.
        """
        connection = self._connection
        is_counted = counted > _prompt_tokens(connection.terms.reply)
        if not is_counted or _size(body) <= max(CHECKED_BYTES, connection.read_whole):
            return
        longer: Json = deepcopy(body) | {"max_tokens": 8}
        oldest = next((turn for turn in longer["messages"] if turn["role"] == "user"), longer["messages"][0])
        if isinstance(oldest.get("content"), list):
            oldest["content"].append({"type": "text", "text": _PADDING})
        else:
            oldest["content"] = content_of(oldest) + _PADDING
        if connection.ask([longer], lambda _, reply: _prompt_tokens(reply))[0] <= counted:
            raise PluginError(
                f"The server cuts long requests: it read only {counted} tokens of one. Give it a longer context (for "
                "Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
        connection.read_whole = _size(body)


def _drawn(bodies: Sequence[Json], draws: Sequence[Draw]) -> list[Json]:
    if not draws:
        return list(bodies)
    return [body | draw._asdict() for body, draw in zip(bodies, draws, strict=True)]


def _size(body: Json) -> int:
    return len(json.dumps([body["messages"], body.get("tools")], ensure_ascii=False).encode())


def _after(opening: str, answer: str) -> str:
    """Return the answer without the opening that it was asked for. One that begins otherwise stays whole."""
    found = re.match(r'[\s"]*' + re.escape(opening), answer, re.IGNORECASE) if opening else None
    return answer[found.end() :] if found else answer


def _prompt_tokens(reply: Json) -> int:
    """Return the server's count, or 0 if it gives none."""
    count = usage.get("prompt_tokens") if isinstance(usage := reply.get("usage"), dict) else None
    return count if isinstance(count, int) else 0


def _choice(reply: Json) -> Json:
    choices = reply.get("choices")
    if not (isinstance(choices, list) and len(choices) == 1 and isinstance(choices[0], dict)):
        raise PluginError(_NO_COMPLETION)
    if choices[0].get("finish_reason") in ("content_filter", "abort", "error"):
        raise PluginError("The server filtered or broke off an answer.")
    return choices[0]


def _message(reply: Json) -> Json:
    """Return the assistant's message, with only its text and its tool calls."""
    choice = _choice(reply)
    given = choice.get("message")
    calls = given.get("tool_calls") or [] if isinstance(given, dict) else None
    if not isinstance(given, dict) or not isinstance(calls, list) or not all(map(_is_call, calls)):
        raise PluginError(_NO_COMPLETION)
    text = content_of(given)
    if not text.strip() and not calls and choice.get("finish_reason") == "length" and _has_reasoned(given, reply):
        raise PluginError(
            "The server's model spent all of an answer's tokens on reasoning. Turn that off on the server, or raise "
            "the benchmark's new_tokens."
        )
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls_in({"tool_calls": calls})]
    called = [
        {"id": call.get("id", ""), "type": "function", "function": function}
        for call, function in zip(calls, functions, strict=True)
    ]
    return said(text) | ({"tool_calls": called} if called else {})


def _is_call(call: object) -> bool:
    return isinstance(call, dict) and isinstance(call.get("function") or call.get("custom"), dict)


def _has_reasoned(message: Mapping[str, Any], reply: Json) -> bool:
    details = usage.get("completion_tokens_details") if isinstance(usage := reply.get("usage"), dict) else None
    counted = isinstance(details, dict) and details.get("reasoning_tokens")
    return bool(counted or message.get("reasoning") or message.get("reasoning_content"))


def _saved(vectors: torch.Tensor) -> str:
    """vLLM's form of `[tokens, width]`. It is a clone, as a view would save its whole storage."""
    saved = io.BytesIO()
    torch.save(vectors.clone(), saved)
    return base64.b64encode(saved.getvalue()).decode()
