"""The learner process of `finetune`: reads the log, learns, and publishes candidate policies."""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from servoloop.finetune.messages import BUSY, Order
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.strategies.adaptation import Adaptation
from servoloop.finetune.strategies.twin import TwinTrainer
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.sysid.fit import unidentifiable
from servoloop.system.child import Parent, run_child
from servoloop.system.files import write_atomically

ROUND_S = 0.5
"""How often the learner looks for new steps and, without a twin, publishes its actor."""
LOG_POLL_S = 0.02


class _Dismissed(Exception):
    pass


class LearnerProcess:
    def __init__(self, parent: Parent, source: Run | None, run: Run, settings: FinetuneSettings) -> None:
        self._parent, self._run = parent, run
        self.adaptation = Adaptation(source, run, settings)
        wants_twin = settings.twin and settings.algo == "sac" and self.adaptation.training.collector.simulates
        self.has_twin = wants_twin and not unidentifiable(self.adaptation.robot)
        self.twin_trainer = TwinTrainer(self.adaptation, self._working)
        self._orders: deque[Order] = deque()
        self._saved_at, self._published = time.monotonic(), self.adaptation.updates

    def serve(self) -> None:
        """Until the parent is done, or dead."""
        busy = False
        with suppress(_Dismissed):
            while True:
                self._attend(0 if busy or self._orders else ROUND_S)
                self.adaptation.read()
                if self._orders:
                    self._obey(self._orders.popleft())
                else:
                    busy = not self.has_twin and self._replay()

    def _obey(self, order: Order) -> None:
        while self.adaptation.log.count() < order.rows:  # The last episode may still be on its way to the log.
            self._attend(LOG_POLL_S)
        if order.job == "adapt":
            self._parent.say(self.twin_trainer.adapt().model_dump_json())
        elif order.job == "start over":
            self.twin_trainer.start_over()
        else:
            best = Policy.load(self._run.policy)
            self.adaptation.adopt(best)
            write_atomically(self._run.candidate, best.data)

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
        self._orders.extend(map(Order.model_validate_json, orders))
        if time.monotonic() - self._saved_at > self.adaptation.training.settings.checkpoint_s:
            self.adaptation.save()
            self._saved_at = time.monotonic()


def learn(parent: Parent, origin: str, lock: str, settings: str) -> None:
    os.nice(5)  # Where the loop may not have real-time priority, it must still come first.
    run = Run.inherit(int(lock))
    source = run if run.checkpoint.exists() else Run.open(Path(origin)) if origin else None
    process = LearnerProcess(parent, source, run, FinetuneSettings.model_validate_json(settings))
    process.adaptation.save()
    parent.ready("twin" if process.has_twin else "")
    process.serve()
    process.adaptation.save()


if __name__ == "__main__":
    run_child(learn)
