"""The workers on a Ray cluster, as the driver sees them. This file alone talks to Ray."""

import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from .. import __version__
from .._internal.errors import InputError, OsnipBenchError
from .options import RayOptions
from .parcels import Parcel
from .worker import Worker

PATIENCE = 60
"""Seconds with no worker, between two warnings."""
MOST_FAILED_STARTS = 3
log = logging.getLogger(__name__)


class Died(Exception):
    """A worker's process or machine is gone."""


@dataclass(eq=False)
class Hand:
    """One worker."""

    actor: Any
    greeting: Any
    """Its first answer. Once that has come, it is None, and the worker takes work."""


class Crew:
    def __init__(self, options: RayOptions, device: str) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        has_gpus = device != "cpu" and any(node.get("GPU") for node in nodes)
        gpus = float(has_gpus) if options.gpus is None else options.gpus
        fitting = [node for node in nodes if node.get("GPU", 0) >= gpus]
        shares = [node["CPU"] // max(2, node.get("GPU", 0) // gpus if gpus else 0) for node in fitting]
        cpus = options.cpus or int(max(1, min([4, *shares])))
        room = sum(int(min(node["CPU"] // cpus, node["GPU"] // gpus if gpus else node["CPU"])) for node in fitting)
        if not (room or options.workers):
            raise InputError(
                f"No machine of the Ray cluster has {cpus} cores and {gpus:g} GPUs for a worker. Lower them, as in "
                "--executor ray:cpus=1,gpus=0, or give workers=N if the cluster grows on demand."
            )
        self._kind, self._threads = ray.remote(num_cpus=cpus, num_gpus=gpus)(Worker), cpus
        self._told: set[str] = set()
        self._failed_starts = 0
        self.hands = [self._hire() for _ in range(options.workers or room)]
        log.info("Starting %d Ray workers, with %d cores and %g GPUs each.", len(self.hands), cpus, gpus)

    def ready(self) -> list[Hand]:
        return [hand for hand in self.hands if hand.greeting is None]

    def first_ready(self) -> Hand:
        while not self.ready():
            self.wait([])
        return self.ready()[0]

    def wait(self, calls: Sequence[Any]) -> Any | None:
        """The first of `calls` to end, or None if a new worker has come first."""
        started = time.monotonic()
        while True:
            starting = {hand.greeting: hand for hand in self.hands if hand.greeting is not None}
            if ended := ray.wait([*calls, *starting], timeout=PATIENCE)[0]:
                break
            if not calls:
                log.warning("No Ray worker has started for %.0f s. Is the cluster full?", time.monotonic() - started)
        if ended[0] not in starting:
            return ended[0]
        self._greet(starting[ended[0]])
        return None

    def start(self, hand: Hand, method: str, *arguments: Any) -> Any:
        return hand.actor.call.remote(method, *arguments)

    def result(self, hand: Hand, call: Any) -> Any:
        """Raises the worker's own error, or Died. Another worker then takes a dead one's place."""
        try:
            reply = ray.get(call)
        except RayTaskError as error:
            raise OsnipBenchError(f"A Ray worker raised {error.cause!r}. --debug shows where.") from error
        except (RayActorError, OutOfMemoryError) as error:
            ray.kill(hand.actor)
            self.hands[self.hands.index(hand)] = self._hire()
            raise Died(str(error)) from error
        for message in reply.warnings:
            if message not in self._told:
                self._told.add(message)
                log.warning("%s", message)
        if reply.error:
            raise reply.error
        return reply.value

    def ask(self, hand: Hand, method: str, *arguments: Any) -> Any:
        return self.result(hand, self.start(hand, method, *arguments))

    def supply(self, hand: Hand, parcels: Sequence[Parcel]) -> None:
        lacking = self.ask(hand, "lacking", parcels) if parcels else ()
        for parcel in {parcel.name: parcel for parcel in parcels if parcel.name in lacking}.values():
            for inside, chunk in parcel.chunks():
                self.ask(hand, "append", inside, chunk)
            self.ask(hand, "seal", parcel.name)

    def dismiss(self) -> None:
        for hand in self.hands:
            ray.kill(hand.actor)

    def _hire(self) -> Hand:
        actor: Any = self._kind.remote(self._threads)
        return Hand(actor, actor.call.remote("version"))

    def _greet(self, hand: Hand) -> None:
        try:
            version = self.result(hand, hand.greeting)
        except Died as error:
            self._failed_starts += 1
            if self._failed_starts >= MOST_FAILED_STARTS * len(self.hands):
                cause = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"The Ray workers do not start. Install osnip-bench on every machine. ({cause})"
                ) from error
            return
        if version != __version__:
            raise InputError(f"A Ray worker has osnip-bench {version}, and this machine has {__version__}.")
        hand.greeting, self._failed_starts = None, 0


@contextmanager
def hired(options: RayOptions, address: str | None, device: str) -> Iterator[Crew]:
    """On the cluster at `address`, or the one that the program has joined, or else a new one on this machine."""
    if address not in (None, "auto"):
        _require_answer(str(address))
    joined = ray.is_initialized()
    if not joined:
        own: dict[str, Any] = {} if address else {"include_dashboard": False, "num_cpus": _cores(options)}
        try:
            with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"), nullcontext() if address else _to_itself():
                ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **own)
        except (ConnectionError, ValueError, RuntimeError, ImportError) as error:
            action = f"join the Ray cluster at {address}" if address else "start Ray"
            raise InputError(f"Cannot {action}: {error}") from error
    crew = None
    try:
        crew = Crew(options, device)
        yield crew
    finally:
        if not joined:
            ray.shutdown()
        elif crew:
            crew.dismiss()


def _require_answer(address: str) -> None:
    """Ray itself would try again for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("write HOST:PORT, or auto")
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"No Ray cluster answers at {address} ({error}). Check --ray-address.") from None


@contextmanager
def _to_itself() -> Iterator[None]:
    """A Ray that starts inside listens on the loopback address alone, and has no API server.

    No option gives either. With the dashboard and usage reporting off, that server still starts, and asks the clouds'
    metadata services where it runs.
    """
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


def _cores(options: RayOptions) -> int | None:
    """On this machine, the workers that were asked for all start, even if they must share cores."""
    if options.workers is None:
        return None
    cores = os.cpu_count() or 1
    return max(cores, options.workers * (options.cpus or max(1, min(4, cores // 2))))
