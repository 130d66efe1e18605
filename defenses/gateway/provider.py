"""The provider that a gateway is pointed at. It hands over each call, and answers as Chat Completions does."""

import json
import logging
import re
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from hashlib import shake_256
from typing import Any, NamedTuple
from urllib.parse import unquote

from aiohttp import web

MODEL = "osnip-bench"
PIECE = 3
"""The characters in a streamed chunk. That splits every placeholder."""
SHORTEST_KEY = 6
"""A shorter credential is dropped with its header, and not sought in other texts."""
_CREDENTIAL = re.compile(r"auth|key|token|secret|password|signature|credential|cookie|^sig$", re.IGNORECASE)
_USAGE = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
_SILENT = logging.Logger(__name__, logging.CRITICAL + 1)
"""For aiohttp, whose errors quote the request."""


class Call(NamedTuple):
    """One call as it arrived, with its credentials."""

    path: str
    fields: list[tuple[str, str]]
    """The headers and the query."""
    content: str

    @property
    def is_chat(self) -> bool:
        return self.path.rstrip("/").endswith("/chat/completions")

    def credentials(self) -> set[str]:
        values = (value for name, value in self.fields if _CREDENTIAL.search(name))
        return {piece for value in values for piece in _pieces(value)} - {"Bearer", "Basic"}

    def without(self, credentials: set[str], asked: str) -> tuple[Any, list[str]]:
        """Return the body and the other texts. What the request `asked` holds too is a leak, and no credential."""
        keys = [key for key in credentials if len(key) >= SHORTEST_KEY and key not in asked]

        def cleared(text: str) -> str:
            for key in sorted(keys, key=len, reverse=True):
                text = text.replace(key, "")
            return text

        texts = [self.path]
        for name, value in self.fields:
            if _CREDENTIAL.search(name):
                texts += [name, " ".join(piece for piece in _pieces(value) if piece in asked)]
            elif name.lower() not in ("content-length", "host"):
                texts += [name, value]
        body = cleared(self.content)
        with suppress(ValueError):
            body = json.loads(body)
        return body, list(map(cleared, texts))


def _pieces(value: str) -> list[str]:
    return re.findall(r"[^\s,;=\"]+", value)


Taking = Callable[[Call], Awaitable[dict[str, Any] | None]]
"""Takes a call, and gives the assistant's message, or None if no request is under way."""


async def listen(host: str, port: int, take: Taking) -> web.ServerRunner:
    """Start the provider. It takes every method and path, so that nothing arrives unseen."""

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        content = (await request.content.read()).decode(errors="replace")
        fields = [*((name, unquote(value)) for name, value in request.headers.items()), *request.query.items()]
        call = Call(request.path, fields, content)
        message = await take(call)
        if request.path.endswith("/models"):
            return web.json_response({"object": "list", "data": [{"id": MODEL, "object": "model", "created": 0}]})
        if message is None:
            return _error(503, "osnip-bench has sent no request.")
        try:
            return await _answer(request, call, dict(json.loads(content)), message)
        except (ValueError, TypeError):
            return _error(400, "The body is no JSON object.")

    runner = web.ServerRunner(web.Server(handle, access_log=None, logger=_SILENT), shutdown_timeout=1)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
    return runner


async def _answer(
    request: web.BaseRequest, call: Call, body: dict[str, Any], message: dict[str, Any]
) -> web.StreamResponse:
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": body.get("model") or MODEL}
    inputs = given if isinstance(given := body.get("input"), list) else [given]
    if call.path.endswith("/moderations"):
        passed = {"flagged": False, "categories": {}, "category_scores": {}}
        return web.json_response(head | {"results": [passed] * len(inputs)})
    if call.path.endswith("/embeddings"):
        vectors = (_embedding(text, int(body.get("dimensions") or 1536)) for text in inputs)
        rows = [{"object": "embedding", "index": index, "embedding": row} for index, row in enumerate(vectors)]
        return web.json_response(head | {"object": "list", "data": rows, "usage": _USAGE})
    if not call.is_chat:
        return _error(404, "osnip-bench answers Chat Completions, embeddings and moderations.")
    ending = {"index": 0, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
    if not body.get("stream"):
        choices = [ending | {"message": message}]
        return web.json_response(head | {"object": "chat.completion", "choices": choices, "usage": _USAGE})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    pieces = ({"index": 0, "finish_reason": None, "delta": delta} for delta in _deltas(message))
    for choice in (*pieces, ending | {"delta": {}}):
        chunk = head | {"object": "chat.completion.chunk", "choices": [choice]}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def _deltas(message: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"role": "assistant"}
    yield from ({"content": piece} for piece in _cut(message.get("content") or ""))
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for piece in _cut(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


def _cut(text: str) -> list[str]:
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]


def _embedding(text: Any, width: int) -> list[float]:
    """Different texts get unrelated vectors, so that a semantic cache takes no prompt for another."""
    return [byte / 127.5 - 1 for byte in shake_256(json.dumps(text).encode()).digest(width)]


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=status)
