"""RayPool: workers on a Ray cluster. Each is an actor around the same ProcessWorker that a local sweep uses."""

import logging
import signal
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from servoloop.core.errors import Fault, InputError, describe
from servoloop.system.signals import on_main_thread
from servoloop.workflows.sweeping.worker import Job, Needs, News, ProcessWorker

MOST_UNPLACED = 32
"""So many workers may wait for room on a node. They also tell an autoscaler that more nodes are wanted."""
NEWS_WAIT_S = 0.5
"""An actor that has no news answers after so long, which keeps the traffic low."""
CLOSE_PATIENCE_S = 5.0


class RayWorker:
    def __init__(self, needs: Needs, closings: list[Any]) -> None:
        """`closings` gathers the calls that close workers, so that the pool can wait for them all at once."""
        self._closings = closings
        actor_class: Any = ray.remote(ProcessWorker).options(num_cpus=needs.cores, num_gpus=needs.gpus)
        self._actor = actor_class.remote()
        self._awaited = [self._actor.news.remote(NEWS_WAIT_S)]
        """The calls whose answers have not been read, oldest first."""
        self.is_unplaced = True

    def begin(self, job: Job) -> None:
        self._awaited.append(self._actor.begin.remote(job))

    def news(self) -> News:
        if not self._awaited:
            self._awaited.append(self._actor.news.remote(NEWS_WAIT_S))
        answered, _ = ray.wait(self._awaited[:1], timeout=0)
        if not answered:
            return News()
        self.is_unplaced = False
        try:
            return ray.get(self._awaited.pop(0)) or News()
        except RayTaskError as error:
            raise Fault(describe(error.cause)) from error
        except RayError as error:
            raise Fault(f"Ray lost its worker: {str(error).strip().splitlines()[-1]}") from error

    def close(self) -> None:
        """Ray ends an actor once its calls are done and nothing refers to it."""
        if self.is_unplaced:
            ray.kill(self._actor)
        else:
            self._closings.append(self._actor.close.remote())
        self._actor, self._awaited, self.is_unplaced = None, [], False


class RayPool:
    def __init__(self) -> None:
        self._unplaced: list[RayWorker] = []
        self._closings: list[Any] = []

    def require_room(self, needs: Needs) -> None:
        nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]  # type: ignore[no-untyped-call]
        if not any(node.get("CPU", 0) >= needs.cores and node.get("GPU", 0) >= needs.gpus for node in nodes):
            raise InputError(f'a trial needs {needs}, which no node has. See its "threads" and "device".')

    def start(self, needs: Needs) -> RayWorker | None:
        self._unplaced = [worker for worker in self._unplaced if worker.is_unplaced]
        if len(self._unplaced) >= MOST_UNPLACED:
            return None
        self._unplaced.append(RayWorker(needs, self._closings))
        return self._unplaced[-1]

    def close(self) -> None:
        """Give the closed workers time to remove their files."""
        ray.wait(self._closings, num_returns=len(self._closings), timeout=CLOSE_PATIENCE_S)


@contextmanager
def joined(address: str) -> Iterator[RayPool]:
    if ray.is_initialized():
        raise InputError("this process is already connected to Ray. Call ray.shutdown(), and give the sweep `address`.")
    if address != "auto":
        _require_answer(address)
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False)
        except Exception as error:
            raise InputError(f"cannot join Ray at {address}: {describe(error)}") from error
        if on_main_thread() and on_terminate is not None:
            signal.signal(signal.SIGTERM, on_terminate)  # Ray puts its own handler there.
        with closing(RayPool()) as pool:
            yield pool
    finally:
        ray.shutdown()


def _require_answer(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f'--address is "{address}", but it should be HOST:PORT or auto.')
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise InputError(f"cannot reach Ray at {address}: {error.strerror or error}.") from error
