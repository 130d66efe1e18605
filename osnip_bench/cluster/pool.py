"""Starts or joins a Ray cluster, and calls its workers from the driver."""

import logging
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from .. import __version__
from .._internal.consent import is_loopback, refusal
from .._internal.errors import InputError, OsnipBenchError
from .options import RayOptions
from .transfer import Bundle
from .worker import Worker

WARN_AFTER_SECONDS = 60
"""Seconds with no worker, between two warnings."""
MOST_FAILED_STARTS = 3
CLOSING_SECONDS = 2
log = logging.getLogger(__name__)


class WorkerDied(Exception):
    """A worker's process or machine is gone, or its reply was lost with the machine."""


@dataclass(eq=False)
class WorkerHandle:
    """The driver's reference to one worker."""

    actor: Any
    startup: Any
    """The pending call that asks for its version. None once the worker is ready."""


class WorkerPool:
    """A fixed number of workers. One that dies is replaced. With `stay_here`, all are on this machine."""

    def __init__(self, options: RayOptions, device: str, stay_here: bool = False) -> None:
        self._stay_here = stay_here
        self._check_machines()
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
        self._warned: set[str] = set()
        self._failed_starts = 0
        self.spoiled: dict[str, str] = {}
        """The fault for each cell that a worker has reported as spoiled."""
        self.workers = [self._spawn() for _ in range(options.workers or room)]
        log.info("Starting %d Ray workers, with %d cores and %g GPUs each.", len(self.workers), cpus, gpus)
        if room < len(self.workers):
            log.warning(
                "The Ray cluster has room for %d of the %d workers. The others start only if it grows. To fit more, "
                "lower cpus or gpus: with --executor ray:gpus=0.5, two workers share a GPU.",
                room,
                len(self.workers),
            )

    def ready(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers if worker.startup is None]

    def first_ready(self) -> WorkerHandle:
        while not self.ready():
            self.wait([])
        return self.ready()[0]

    def wait(self, calls: Sequence[Any]) -> Any | None:
        """The first of `calls` to end, or None if a new worker has come first."""
        started = time.monotonic()
        while True:
            starting = {worker.startup: worker for worker in self.workers if worker.startup is not None}
            if ended := ray.wait([*calls, *starting], timeout=WARN_AFTER_SECONDS)[0]:
                break
            if not calls:
                log.warning("No Ray worker has started for %.0f s. Is the cluster full?", time.monotonic() - started)
        if ended[0] not in starting:
            return ended[0]
        self._check_startup(starting[ended[0]])
        return None

    def start(self, worker: WorkerHandle, method: str, *arguments: Any) -> Any:
        return worker.actor.call.remote(method, *arguments)

    def result(self, worker: WorkerHandle, call: Any) -> Any:
        """Raises the worker's own error, or WorkerDied. Another worker then takes a dead one's place."""
        try:
            reply = ray.get(call)
        except RayTaskError as error:
            raise OsnipBenchError(f"A Ray worker raised {error.cause!r}. --debug shows where.") from error
        except (RayActorError, OutOfMemoryError, ObjectLostError) as error:
            ray.kill(worker.actor)
            self.workers[self.workers.index(worker)] = self._spawn()
            raise WorkerDied(str(error)) from error
        self.spoiled |= reply.spoiled
        for message in reply.warnings:
            if message not in self._warned:
                self._warned.add(message)
                log.warning("%s", message)
        if reply.error:
            raise reply.error
        return reply.value

    def ask(self, worker: WorkerHandle, method: str, *arguments: Any) -> Any:
        return self.result(worker, self.start(worker, method, *arguments))

    def send(self, worker: WorkerHandle, bundles: Sequence[Bundle]) -> None:
        """Copy to the worker the bundles that it lacks."""
        missing = self.ask(worker, "store.missing", bundles) if bundles else ()
        for bundle in {bundle.name: bundle for bundle in bundles if bundle.name in missing}.values():
            for inside, chunk in bundle.chunks():
                self.ask(worker, "store.append", inside, chunk)
            self.ask(worker, "store.commit", bundle)

    def close_resources(self, is_early: bool) -> dict[str, str]:
        """End a command on each worker, and give all its spoiled cells. After an early end, busy workers are left."""
        calls = {self.start(worker, "close", is_early): worker for worker in self.ready()}
        timeout = CLOSING_SECONDS if is_early else None
        ended = ray.wait(list(calls), num_returns=len(calls), timeout=timeout)[0] if calls else []
        for call in ended:
            with suppress(WorkerDied):
                self.result(calls[call], call)
        spoiled, self.spoiled = self.spoiled, {}
        return spoiled

    def close(self) -> None:
        for worker in self.workers:
            ray.kill(worker.actor)

    def _check_machines(self) -> None:
        """A head on loopback can have nodes anywhere, and can gain them at any time."""
        if self._stay_here and not all(_is_this_machine(node) for node in ray.nodes() if node["Alive"]):
            raise refusal("--executor ray", "the other machines of the cluster")

    def _spawn(self) -> WorkerHandle:
        actor: Any = self._kind.remote(self._threads)
        return WorkerHandle(actor, actor.call.remote("version"))

    def _check_startup(self, worker: WorkerHandle) -> None:
        try:
            version = self.result(worker, worker.startup)
        except WorkerDied as error:
            self._failed_starts += 1
            if self._failed_starts >= MOST_FAILED_STARTS * len(self.workers):
                cause = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"The Ray workers do not start. Install osnip-bench on every machine. ({cause})"
                ) from error
            return
        if version != __version__:
            raise InputError(f"A Ray worker has osnip-bench {version}, and this machine has {__version__}.")
        self._check_machines()
        worker.startup, self._failed_starts = None, 0


def _is_this_machine(node: dict[str, Any]) -> bool:
    """The name counts too, as a node behind a tunnel may give its own loopback address."""
    if node["NodeManagerHostname"] != socket.gethostname():
        return False
    try:
        address = ip_address(node["NodeManagerAddress"])
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))  # which only an address of this machine allows
    except (OSError, ValueError):
        return is_loopback(node["NodeManagerAddress"])
    return True


@contextmanager
def open_pool(options: RayOptions, address: str | None, device: str, stay_here: bool = False) -> Iterator[WorkerPool]:
    """A pool on the cluster at `address`, or on the one that the program has joined, or else on a new local one."""
    if address not in (None, "auto"):
        _require_answer(str(address))
    joined = ray.is_initialized()
    if not joined:
        local: dict[str, Any] = {} if address else {"include_dashboard": False, "num_cpus": _cores(options)}
        try:
            with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"), nullcontext() if address else _loopback_only():
                ray.init(address or "local", log_to_driver=False, logging_level=logging.ERROR, **local)
        except (ConnectionError, ValueError, RuntimeError, ImportError) as error:
            action = f"join the Ray cluster at {address}" if address else "start Ray"
            raise InputError(f"Cannot {action}: {error}") from error
    pool = None
    try:
        pool = WorkerPool(options, device, stay_here)
        yield pool
    finally:
        if not joined:
            ray.shutdown()
        elif pool:
            pool.close()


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
def _loopback_only() -> Iterator[None]:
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
