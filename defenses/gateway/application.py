"""The application's side of a gateway: it sends one request, and says what came back in none of the gateway's words."""

import asyncio
import os
from dataclasses import dataclass
from typing import Any

import openai

from osnip_bench._unstable import quiet_http

REFUSALS = (400, 403, 406, 412, 413, 422, 424, 446, 451)
"""The statuses with which guardrails refuse a request's content."""
_ADVICE = {
    401: "It needs another key: give key=, or set OSNIP_BENCH_GATEWAY_KEY",
    404: "Check model=, and that url= ends as the base URL of an OpenAI client does, often in /v1",
    429: "That is a rate limit or a budget, and no refusal of a text. Raise it for this key",
}


@dataclass(frozen=True)
class Reply:
    """Holds the assistant's message, or else what went wrong."""

    message: dict[str, Any] | None = None
    fault: str = ""
    """It goes on from the words "The gateway"."""
    is_refusal: bool = False


class Application:
    """A client of one gateway. It never retries, as the provider would get the text twice."""

    def __init__(self, url: str, key: str, refusal: str) -> None:
        self._refusal = refusal
        hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
        try:  # no argument turns all of those variables off
            # A proxy or a redirect would take the prompts to a machine that nobody allowed.
            transport = openai.DefaultAsyncHttpxClient(trust_env=False, follow_redirects=False)
            self._client = openai.AsyncOpenAI(
                base_url=url, api_key=key or "unused", timeout=None, max_retries=0, http_client=transport
            )
        finally:
            os.environ.update(hidden)

    async def close(self) -> None:
        await self._client.close()

    async def models(self, timeout: float) -> list[str]:
        """List the gateway's models. If it cannot, the first request shows why."""
        try:
            with quiet_http():
                async with asyncio.timeout(timeout):
                    listing: Any = await self._client.get("/models", cast_to=object)
            return [str(model["id"]) for model in listing["data"]]
        except (openai.OpenAIError, TimeoutError, ValueError, LookupError, TypeError):
            return []

    async def ask(self, request: dict[str, Any]) -> Reply:
        """Send a request, and wait until it is answered or cancelled."""
        try:
            with quiet_http():
                message, ending = await (self._streamed(request) if request.get("stream") else self._whole(request))
        except openai.APIConnectionError:
            return Reply(fault="could not be reached, or hung up. Check that it runs at url=")
        except openai.APIError as error:
            status = getattr(error, "status_code", 0)
            is_refusal = status in REFUSALS or self._refuses(str(error.body))
            return Reply(fault=_fault(status), is_refusal=is_refusal)
        except Exception as error:  # of the transport or of the reply's shape, and it may quote either
            return Reply(fault=f"answered with no whole chat completion ({type(error).__name__}). Check url=")
        if ending == "content_filter" or message.get("refusal") or self._refuses(str(message.get("content"))):
            return Reply(fault="answered with a refusal", is_refusal=True)
        return Reply(message)

    def _refuses(self, text: str) -> bool:
        return bool(self._refusal) and self._refusal.casefold() in text.casefold()

    async def _whole(self, request: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        completion: Any = await self._client.post("/chat/completions", body=request, cast_to=object)
        choice = completion["choices"][0]
        return dict(choice["message"]), choice.get("finish_reason")

    async def _streamed(self, request: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
        chunks: Any = await self._client.post(
            "/chat/completions", body=request, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
        )
        async with chunks:
            choices = [choice async for chunk in chunks for choice in chunk.get("choices") or ()]
        if not choices:
            raise EOFError
        deltas = [choice.get("delta") or {} for choice in choices]
        message: dict[str, Any] = {"role": "assistant"}
        message |= {name: "".join(delta.get(name) or "" for delta in deltas) or None for name in ("content", "refusal")}
        calls: dict[int, dict[str, Any]] = {}
        for piece in (piece for delta in deltas for piece in delta.get("tool_calls") or ()):
            empty = {"id": piece.get("id"), "type": "function", "function": {"name": "", "arguments": ""}}
            function = calls.setdefault(piece.get("index", 0), empty)["function"]
            for name in function:
                function[name] += (piece.get("function") or {}).get(name) or ""
        endings = [choice["finish_reason"] for choice in choices if choice.get("finish_reason")]
        return message | ({"tool_calls": list(calls.values())} if calls else {}), endings[-1] if endings else None


def _fault(status: int) -> str:
    if not status:
        return "broke off a streamed answer with an error. Its own log has the reason"
    if status < 400:
        return f"redirects (HTTP {status}), which is never followed. Give the final address as url="
    return f"answered HTTP {status}. {_ADVICE.get(status, 'Its own log has the reason')}"
