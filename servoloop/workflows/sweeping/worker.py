"""Worker: has one trial after another trained in a process of its own, on this computer or on a node of a cluster."""

import json
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from servoloop.system.child import READY, Child
from servoloop.workflows.sweeping.trial_store import Files, read_folder, write_folder

SEND_EVERY_S = 60.0
"""The most work that a lost worker costs."""
ORDER_FILE, RUN_FOLDER, TARGET_FOLDER = "order.json", "run", "robot"
"""What a trial's process finds in a Job's folder."""

SCORES = ("steps", "return_mean", "success_rate")
DIAGNOSTICS = ("explained_variance", "gradient_variance")

TrialResult = dict[str, Any]
"""The SCORES of the kept policy and the DIAGNOSTICS at the round's end, or else `error`."""


class Needs(NamedTuple):
    """What a trial takes while it trains."""

    cores: int
    gpus: int

    def __str__(self) -> str:
        return f"{self.cores} CPU" + (f" and {self.gpus} GPU" if self.gpus else "")


class TrainOrder(NamedTuple):
    """The call of `train` that a Job stands for."""

    target: str | None
    """None for a robot folder."""
    flags: dict[str, Any]
    working_folder: str
    """The sweep's own. Where a worker's machine has it too, modules and relative paths are looked for there."""


@dataclass(frozen=True)
class Job:
    """One round of one trial. Its files travel with it, so that workers need no shared disk."""

    order: TrainOrder
    robot: Files
    run: Files
    """What the trial's earlier rounds left. Empty at its start."""


@dataclass(frozen=True)
class News:
    """What has happened since a worker was last asked. Usually, nothing."""

    is_ready: bool = False
    """It has started, and can begin a Job."""
    run: Files | None = None
    result: TrialResult | None = None
    """It comes with the finished `run`."""


class Worker(Protocol):
    def begin(self, job: Job) -> None: ...

    def news(self) -> News:
        """Never waits for the trial. Raises a Fault if the worker is lost."""

    def close(self) -> None:
        """End it at once, whatever it is doing."""


class Pool(Protocol):
    """Where workers come from."""

    def require_room(self, needs: Needs) -> None:
        """Refuse a trial that could never start."""

    def start(self, needs: Needs) -> Worker | None:
        """None while there is no room for another."""


class ProcessWorker:
    """The parent of `trial.py`'s process, which ends when this is closed or its own process dies."""

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self._child = Child("trial's process", "servoloop.workflows.sweeping.trial", environment=environment)
        self._folder: Path | None = None
        """Of the Job in hand."""
        self._sent_at = 0.0
        self.is_closed = False

    def begin(self, job: Job) -> None:
        self._folder = folder = Path(tempfile.mkdtemp(prefix="servoloop-trial-"))
        write_folder(folder / RUN_FOLDER, job.run)
        write_folder(folder / TARGET_FOLDER, job.robot)
        (folder / ORDER_FILE).write_bytes(json.dumps(job.order._asdict()).encode())
        self._child.send(json.dumps(str(folder)))
        self._sent_at = time.monotonic()

    def news(self, wait_s: float = 0.0) -> News:
        line = next(iter(self._child.hear(wait_s)), "")
        if line.startswith(READY):
            return News(is_ready=True)
        if line and self._folder:
            finished = News(run=read_folder(self._folder / RUN_FOLDER), result=json.loads(line))
            self._clear()
            return finished
        self._child.check()
        if self._folder and time.monotonic() - self._sent_at >= SEND_EVERY_S:
            # A run's files are replaced whole, so a copy taken at any time is as good as a run that was killed.
            self._sent_at = time.monotonic()
            return News(run=read_folder(self._folder / RUN_FOLDER))
        return News()

    def close(self) -> None:
        self._child.close(0.0)
        self._clear()
        self.is_closed = True

    def _clear(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._folder = None
