"""Scheduler: shares a round's trials out to workers, stores what comes back, and tries a lost trial again."""

import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servoloop.core.errors import Fault
from servoloop.core.target import Target
from servoloop.formats.run import Run
from servoloop.system.signals import StopRequest
from servoloop.workflows.sweeping.trial_store import TrialStore
from servoloop.workflows.sweeping.worker import Job, Needs, Pool, TrainOrder, TrialResult, Worker

RETRIES = 3
"""In each round, for a trial whose node, process or task fails."""
POLL_S = 0.02


@dataclass(frozen=True)
class SweepTrial:
    name: str
    flags: dict[str, Any]
    needs: Needs


@dataclass(eq=False)
class _Slot:
    """A worker, and what it is doing: starting, training its `trial`, or nothing."""

    worker: Worker
    started_for: SweepTrial
    """It takes any trial with this one's needs."""
    is_ready: bool = False
    trial: SweepTrial | None = None


class Scheduler:
    """Workers take seconds to import torch, so they are kept from trial to trial and from round to round."""

    def __init__(self, pool: Pool, sweep: Run, target: Target, stop: StopRequest) -> None:
        self._pool = pool
        self._store = TrialStore(sweep)
        self._target = _as_argument(target)
        self._stop = stop
        self._slots: list[_Slot] = []
        self._waiting: list[SweepTrial] = []
        self._losses: Counter[str] = Counter()

    def run_round(self, trials: Sequence[SweepTrial]) -> Iterator[tuple[str, TrialResult]]:
        """Each trial's name and result, as it comes, and after its run has been stored."""
        self._waiting, self._losses = list(trials), Counter()
        while self._waiting or any(slot.trial for slot in self._slots):
            self._stop.check()
            self._assign_trials()
            self._match_workers_to_waiting()
            time.sleep(POLL_S)
            for slot in list(self._slots):
                if finished := self._hear(slot):
                    yield finished

    def close(self) -> None:
        while self._slots:
            self._dismiss(self._slots[-1])

    def _assign_trials(self) -> None:
        for slot in self._slots:
            if slot.is_ready and not slot.trial:
                slot.trial = next((each for each in self._waiting if each.needs == slot.started_for.needs), None)
                if trial := slot.trial:
                    self._waiting.remove(trial)
                    robot = {} if self._target else self._store.robot()
                    order = TrainOrder(self._target, trial.flags, str(Path.cwd()))
                    slot.worker.begin(Job(order, robot, self._store.fetch(trial.name)))

    def _match_workers_to_waiting(self) -> None:
        """Start a worker for each waiting trial, as far as there is room, and dismiss any that are in the way."""
        unmatched = list(self._waiting)
        for slot in [each for each in self._slots if not each.trial]:
            match = next((each for each in unmatched if each.needs == slot.started_for.needs), None)
            if match:
                unmatched.remove(match)
            elif self._waiting or not slot.is_ready:
                self._dismiss(slot)
        no_room: set[Needs] = set()
        for trial in unmatched:
            if trial.needs not in no_room and (worker := self._pool.start(trial.needs)):
                self._slots.append(_Slot(worker, trial))
            else:
                no_room.add(trial.needs)

    def _hear(self, slot: _Slot) -> tuple[str, TrialResult] | None:
        """The name and result of the slot's trial, if it has just finished."""
        try:
            news = slot.worker.news()
        except Fault as fault:
            self._lose(slot, fault)
            return None
        slot.is_ready |= news.is_ready
        trial = slot.trial
        if trial and news.run:
            self._store.keep(trial.name, news.run)
        if trial and news.result:
            slot.trial = None
            return trial.name, news.result
        return None

    def _lose(self, slot: _Slot, fault: Fault) -> None:
        """A worker that cannot even start counts against a trial too, or the sweep would try for ever."""
        self._dismiss(slot)
        self._stop.check()  # A service manager signals the workers too.
        if slot.is_ready and not slot.trial:
            return
        name = (slot.trial or slot.started_for).name
        self._losses[name] += 1
        if self._losses[name] > RETRIES:
            raise Fault(f"trial {name} was lost {RETRIES + 1} times: {str(fault).rstrip('.')}. Go on with --resume.")
        if slot.trial:
            print(f"  {name} will be tried again: {fault}", file=sys.stderr, flush=True)
            self._waiting.insert(0, slot.trial)

    def _dismiss(self, slot: _Slot) -> None:
        self._slots.remove(slot)
        slot.worker.close()


def _as_argument(target: Target) -> str | None:
    """As `train` takes it in another process. None for a robot folder, which is sent along."""
    name = target.name
    if target.module_folder:
        return f"{target.module_folder / target.module}.py:{name.name.rpartition(':')[2]}"
    return None if name.kind == "folder" else name.name
