"""The learner process of `finetune`: reads the log, learns, and publishes candidate policies."""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from servoloop.controller.child import Parent, run_child
from servoloop.controller.coach import BUSY, ROLL_BACK
from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Log
from servoloop.controller.policy import Policy
from servoloop.controller.recorder import COMMIT_EVERY_S
from servoloop.core.files import write_atomically
from servoloop.core.run import Run
from servoloop.learn.adaptation import Adaptation
from servoloop.learn.thinking import Thinker
from servoloop.sim.identify import unidentifiable

ROUND_S = 0.5
"""How often the learner looks for new steps and, without a twin, publishes its actor."""


class _Dismissed(Exception):
    pass


class _Process:
    def __init__(self, parent: Parent, source: Run, run: Run) -> None:
        self._parent, self._run, self._log = parent, run, Log(run.log)
        self.adaptation = Adaptation(source, run, FinetuneSettings.model_validate(run.record.settings))
        self.adaptation.version = max(self.adaptation.version, self._log.last_version())
        settings, self._published = self.adaptation.settings, self.adaptation.updates
        if settings.algo == "online":
            self.adaptation.skip(self._log)
        self.has_twin = settings.twin and settings.algo == "sac" and not unidentifiable(self.adaptation.robot)
        self._thinker = Thinker(self.adaptation, self._working)
        self._orders: deque[bytes] = deque()
        self._saved_at = time.monotonic()

    def serve(self) -> None:
        busy = False
        while True:
            self._attend(0 if busy or self._orders else ROUND_S)
            self.adaptation.read(self._log)
            if not self._orders:
                busy = not self.has_twin and self._replay()
            elif self._orders.popleft() == ROLL_BACK.encode():
                self.adaptation.adopt(Policy.load(self._run.policy))
                self._run.candidate.unlink(missing_ok=True)
            else:
                time.sleep(2 * COMMIT_EVERY_S)  # The episode's last rows are still on their way to the log.
                self._parent.say(self._thinker.think(self._log).model_dump_json())

    def _replay(self) -> bool:
        round_ends = time.monotonic() + ROUND_S
        while (busy := self.adaptation.replay_once()) and time.monotonic() < round_ends:
            pass
        if self.adaptation.updates > self._published:
            self._published = self.adaptation.updates
            write_atomically(self._run.candidate, self.adaptation.export())
        return busy

    def _working(self) -> None:
        self._parent.say(BUSY)
        self._attend(0)

    def _attend(self, wait_s: float) -> None:
        if (orders := self._parent.listen(wait_s)) is None:
            raise _Dismissed
        self._orders.extend(orders)
        if time.monotonic() - self._saved_at > self.adaptation.training.settings.checkpoint_s:
            self.adaptation.save()
            self._saved_at = time.monotonic()


def learn(parent: Parent, source: str, folder: str) -> None:
    process = _Process(parent, Run.open(Path(source)), Run.open(Path(folder)))
    process.adaptation.save()
    os.nice(19)  # Where the loop may not have real-time priority, it must still come first.
    parent.ready("twin" if process.has_twin else "")
    with suppress(_Dismissed):
        process.serve()
    process.adaptation.save()


if __name__ == "__main__":
    run_child(learn)
