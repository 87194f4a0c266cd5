"""Starts or joins Ray, and has Tune run a round of trials on it."""

import io
import logging
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import ray
from ray import tune
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from servoloop.core.errors import Fault, InputError, describe
from servoloop.formats.run import Run
from servoloop.system.signals import StopRequest
from servoloop.workflows.sweeping.standings import TrialResult
from servoloop.workflows.sweeping.trial import train_trial
from servoloop.workflows.sweeping.trial_store import TrialStore

RETRIES = 3
"""For a trial whose node or process is lost."""
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
# Despite its name, the first is what keeps Ray on loopback on Linux too. Ray reads the token once in a process.
PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


@dataclass(frozen=True)
class Trial:
    name: str
    flags: dict[str, Any]
    needs: dict[str, float]


@dataclass(frozen=True)
class Cluster:
    scratch: Path

    def require_room(self, needs: Sequence[Mapping[str, float]]) -> None:
        """Tune would wait for ever for a node that is large enough."""
        nodes = [each["Resources"] for each in ray.nodes() if each["Alive"]]  # type: ignore[no-untyped-call]
        for need in needs:
            if not any(all(node.get(kind, 0) >= count for kind, count in need.items()) for node in nodes):
                wanted = " and ".join(f"{count:g} {kind}" for kind, count in need.items())
                raise InputError(f'a trial needs {wanted}, which no node has. See its "threads" and "device".')

    def run_round(
        self, sweep: Run, trials: Sequence[Trial], stop: StopRequest, record: Callable[[str, TrialResult], None]
    ) -> None:
        """One round. Each result is recorded as it comes, after the trial's run has been stored."""
        needs = {each.name: tune.PlacementGroupFactory([each.needs]) for each in trials}
        pending = set(needs)

        class Listener(tune.Callback):
            def on_step_end(self, *_: Any, **__: Any) -> None:
                stop.check()

            def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
                if (name := trial.config["trial"]["name"]) in pending:  # A node lost just now has it run again.
                    pending.remove(name)
                    record(name, result["outcome"])

        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        store_class: Any = ray.remote(TrialStore).options(num_cpus=0, scheduling_strategy=here)
        store = store_class.remote(sweep)
        target = sweep.record.target
        name = None if target.kind == "folder" else target.name
        trainable = tune.with_parameters(train_trial, store=store, target=name, scratch=self.scratch)
        tuner = tune.Tuner(
            tune.with_resources(trainable, lambda config: needs[config["trial"]["name"]]),
            param_space={"trial": tune.grid_search([{"name": each.name, "flags": each.flags} for each in trials])},
            tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id),
            run_config=tune.RunConfig(
                storage_path=tempfile.mkdtemp(dir=self.scratch),
                verbose=0,
                callbacks=[Listener()],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        )
        try:
            with redirect_stdout(io.StringIO()):  # Even at its quietest, Tune points to files that are about to go.
                errors = tuner.fit().errors
        finally:
            ray.kill(store)
            stop.check()
        if pending:
            cause = str(errors[0]).strip().splitlines()[-1] if errors else "Ray gave no cause"
            raise Fault(f"trial {min(pending)} was lost {RETRIES + 1} times: {cause} Go on with --resume.")


@contextmanager
def connected(address: str | None, cores: int | None) -> Iterator[Cluster]:
    if ray.is_initialized():
        raise InputError("this process is already connected to Ray. Call ray.shutdown(), and give the sweep `address`.")
    if address not in (None, "auto"):
        _require_answer(str(address))
    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(mock.patch.dict(os.environ, QUIET | ({} if address else PRIVATE)))
        stack.callback(ray.shutdown)
        local: dict[str, Any] = {}
        if not address:
            # Ray read the loopback variable into this constant as it was imported, and has no option for it.
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            local = {"num_cpus": cores, "include_dashboard": False}
        try:
            ray.init(address or "local", logging_level=logging.CRITICAL, log_to_driver=False, **local)
        except Exception as error:
            doing = f"join Ray at {address}" if address else "start Ray"
            raise InputError(f"cannot {doing}: {describe(error)}") from error
        if signal.getsignal(signal.SIGTERM) is not on_terminate:
            signal.signal(signal.SIGTERM, on_terminate)
        yield Cluster(Path(scratch))


def _require_answer(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    if "/" in host or not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f'--address is "{address}", but it should be HOST:PORT or auto.')
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise InputError(f"cannot reach Ray at {address}: {error.strerror or error}.") from error
