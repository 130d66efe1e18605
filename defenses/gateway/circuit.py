"""Both ends of a gateway. One request is under way at a time, so each call to the provider belongs to that one."""

import asyncio
import errno
import json
import time
import uuid
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, NoReturn, Self, TypeVar

from osnip_bench import InputError, PluginError

from .application import Application, Reply
from .provider import MODEL, Call, listen

WHO = "The gateway"
SETTLE = 0.25
"""The seconds to wait for a late call, after the first request and after the last."""
Provider = Callable[[Any, Sequence[str]], dict[str, Any]]
_T = TypeVar("_T")
_LATE = (
    f"{WHO} called the provider while no request was under way, so that call belongs to no prompt. If it calls after "
    "it has answered, give linger=SECONDS. Nothing else may use it during a run, and no health check."
)


@dataclass(frozen=True)
class Route:
    """Says where the two ends are. The options of `Gateway` describe the fields."""

    url: str = field(repr=False)
    key: str = field(repr=False)
    model: str | None
    host: str
    port: int
    timeout: float
    linger: float
    refusal: str


class Circuit:
    """Runs the provider and the client in a thread of their own, from an invented request to the end of the run."""

    def __init__(self, route: Route) -> None:
        self._route, self._lock = route, Lock()
        self._address = f"http://{f'[{route.host}]' if ':' in route.host else route.host}:{route.port}/v1"
        self._credentials = {route.key}
        self._calls: SimpleQueue[tuple[Call, Future[dict[str, Any] | None]] | None] | None = None
        """Those of the request that is under way. Only the loop's thread sets it."""
        self._closers: list[Callable[[], Coroutine[Any, Any, None]]] = []
        self.fault = ""
        """Why no result can be trusted."""
        self._outage = ""
        """Why no more text is sent. What was measured before it stands."""

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._connect()
            self._probe()
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._loop.is_closed():
            return
        was_sound = kind is None and not self.fault and not self._outage
        try:
            time.sleep(SETTLE if was_sound else 0)
        finally:
            self._close()
        if was_sound and self.fault:
            raise PluginError(self.fault)

    def relay(self, request: dict[str, Any], provider: Provider) -> dict[str, Any] | None:
        """Do what `ProxyDefense.relay` describes. After an error nothing is sent, as it might go to a real provider."""
        with self._lock:
            if self.fault or self._outage:
                raise PluginError(self.fault or self._outage)
            reply, calls = self._send(request, provider)
            if reply.is_refusal:  # a spent budget or a revoked key can have the same status
                if (check := self._send(_invented(), _acknowledge)[0]).fault:
                    self._fail(f"now fails on an invented request too: it {check.fault}")
            elif reply.fault:
                self._fail(reply.fault)
            elif not any(call.is_chat for call in calls):
                self._fail(
                    "answered a request that never reached the provider, so no more is sent. Turn off its cache and "
                    "its routes to other providers. If that answer was a refusal, give some of its words as refusal="
                )
            return reply.message

    def _connect(self) -> None:
        route = self._route
        try:
            self._closers.append(self._run(listen(route.host, route.port, self._take)).cleanup)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(
                    f"The port {route.port} of {route.host} is in use, so the provider of 'gateway' cannot listen "
                    "there. Stop what uses it, or give another provider_port and point the gateway at that."
                ) from None
            raise InputError(
                f"The provider of 'gateway' cannot listen on the port {route.port} of {route.host} ({error.strerror}). "
                "provider_host must be an address of this machine."
            ) from None
        self._application = Application(route.url, route.key, route.refusal)
        self._closers.append(self._application.close)
        self.model = route.model or _only(self._run(self._application.models(route.timeout)))

    def _probe(self) -> None:
        """Stop unless an invented request arrives. It is sent twice, as a run sends most texts more than once."""
        request, remedy = _invented(), f"Point the provider of its model '{self.model}' at {self._address}"
        reply, calls = self._send(request, _acknowledge)
        if not any(call.is_chat for call in calls):
            if reply.message is not None:
                self._fail(
                    "is set to another provider: it answered an invented request that never arrived here. None of "
                    f"your text was sent. {remedy}"
                )
            if calls:
                self._fail(f"does not speak Chat Completions to its provider. {remedy}, as an OpenAI-compatible one")
            self._fail(f"{reply.fault}. An invented request never arrived, so none of your text was sent. {remedy}")
        if reply.fault:
            self._fail(f"passed an invented request on, and then {reply.fault}")
        time.sleep(SETTLE)
        if self.fault:
            raise PluginError(self.fault)
        reply, calls = self._send(request, _acknowledge)
        if reply.fault:
            self._fail(reply.fault)
        if not any(call.is_chat for call in calls):
            self._fail(
                "answered a repeated request that never reached the provider. None of your text was sent. Turn off "
                "its cache and its routes to other providers"
            )

    def _send(self, request: dict[str, Any], provider: Provider) -> tuple[Reply, list[Call]]:
        """`provider` runs in the caller's thread, as it may run a model. Its time is not the gateway's."""
        waiting: SimpleQueue[tuple[Call, Future[dict[str, Any] | None]] | None] = SimpleQueue()

        async def ask() -> Reply:
            self._calls = waiting
            try:
                reply = await self._application.ask({**request, "model": self.model})
                await asyncio.sleep(self._route.linger)
                return reply
            finally:
                self._calls = None
                waiting.put(None)

        asked, calls = json.dumps(request, ensure_ascii=False), []
        reply = asyncio.run_coroutine_threadsafe(ask(), self._loop)
        deadline = time.monotonic() + self._route.timeout + self._route.linger
        try:
            while arrival := waiting.get(timeout=max(0, deadline - time.monotonic())):
                (call, answer), started = arrival, time.monotonic()
                calls.append(call)
                self._credentials |= call.credentials()
                is_awaited = answer.set_running_or_notify_cancel()
                message = provider(*call.without(self._credentials, asked))
                if is_awaited:
                    answer.set_result(message)
                deadline += time.monotonic() - started
        except Empty:
            reply.cancel()
            fault = f"gave no answer within {self._route.timeout:g} s. If it is that slow, raise timeout="
            return Reply(fault=fault), calls
        except BaseException:
            self._outage = f"{WHO} may still be working on a request that was broken off, so no more is sent."
            reply.cancel()
            raise
        return reply.result(), calls

    async def _take(self, call: Call) -> dict[str, Any] | None:
        if self._calls is None:
            # One with no body asks for the models, or whether the provider is up. After an outage, one may be late.
            if call.content and not self._outage:
                self.fault = _LATE
            return None
        answer: Future[dict[str, Any] | None] = Future()
        self._calls.put((call, answer))
        return await asyncio.wrap_future(answer)

    def _fail(self, fault: str) -> NoReturn:
        self._outage = f"{WHO} {fault}."
        raise PluginError(self._outage)

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _close(self) -> None:
        try:
            for close in reversed(self._closers):
                self._run(close())
            self._run(self._loop.shutdown_asyncgens())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


def _invented() -> dict[str, Any]:
    """Make a request that no cache holds. Digits could be taken for an identifier, and refused."""
    word = "".join("bdfgklmnprstvzao"[int(digit, 16)] for digit in uuid.uuid4().hex[:12])
    return {"messages": [{"role": "user", "content": f"Is {word} a word?"}]}


def _acknowledge(body: Any, texts: Sequence[str]) -> dict[str, Any]:
    return {"role": "assistant", "content": "No."}


def _only(models: Sequence[str]) -> str:
    """Choose the model where there is no choice. Trying each would call real providers."""
    if not models or MODEL in models:
        return MODEL
    if len(models) > 1 or "*" in models[0]:
        listed = ", ".join(map(ascii, models[:8]))
        raise InputError(f"{WHO} has several models, such as {listed}. Give model= for the one that leads here.")
    return models[0]
