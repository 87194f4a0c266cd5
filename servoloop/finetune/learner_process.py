"""The learner process of `finetune`: runs a strategy on the steps in the log, and obeys the robot's side."""

import os
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from servoloop.finetune.messages import BUSY, HAS_TWIN, Order, RoundResult
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.strategies import choose_strategy
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.finetune.strategies.twin import TwinStrategy
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.system.child import Parent, run_child
from servoloop.system.files import write_atomically
from servoloop.system.progress import showing_progress

READ_EVERY_S = 0.5
"""How often the learner looks for new steps and, without a twin, publishes its actor."""
LOG_POLL_S = 0.02
BUSY_EVERY_S = 0.5


class _Dismissed(Exception):
    """The parent is done, or dead."""


class LearnerProcess:
    def __init__(self, parent: Parent, source: Run | None, run: Run, settings: FinetuneSettings) -> None:
        self._parent, self._run = parent, run
        self.state = FinetuneState.load(source, run, settings)
        self.strategy = choose_strategy(self.state, self._keep_alive)
        self._orders: deque[Order] = deque()
        self._saved_at = self._said_busy_at = time.monotonic()

    def serve(self) -> None:
        """Until the parent is done, or dead."""
        has_more_to_learn = False
        with suppress(_Dismissed):
            while True:
                self._listen(0 if has_more_to_learn or self._orders else READ_EVERY_S)
                self.strategy.read()
                if self._orders:
                    self._obey(self._orders.popleft())
                else:
                    has_more_to_learn = self.strategy.learn_for(READ_EVERY_S)

    def _obey(self, order: Order) -> None:
        while self.state.log.count() < order.rows:  # The last episode may still be on its way to the log.
            self._listen(LOG_POLL_S)
        match order.job:
            case "adapt":
                self._answer(self.strategy.adapt())
            case "judge":
                assert isinstance(self.strategy, TwinStrategy), "only a twin can judge"
                self._answer(self.strategy.judge(order.episode, order.goals))
            case "start over":
                self.strategy.start_over()
            case "roll back":
                best = Policy.load(self._run.policy)
                self.state.load_actor(best)
                write_atomically(self._run.candidate, best.data)

    def _answer(self, result: RoundResult) -> None:
        self._parent.say(result.model_dump_json())
        if result.gives_up_twin and not self.state.robot.task.judges_by_simulator:
            self.strategy = choose_strategy(self.state, self._keep_alive, may_use_twin=False)

    def _keep_alive(self) -> None:
        if time.monotonic() - self._said_busy_at >= BUSY_EVERY_S:
            self._said_busy_at = time.monotonic()
            self._parent.say(BUSY)
            self._listen(0)

    def _listen(self, wait_s: float) -> None:
        """Queue the parent's orders, and save a checkpoint if one is due."""
        lines = self._parent.listen(wait_s)
        if lines is None:
            raise _Dismissed
        self._orders.extend(map(Order.model_validate_json, lines))
        if time.monotonic() - self._saved_at > self.state.training.settings.checkpoint_s:
            self.state.save()
            self._saved_at = time.monotonic()


@showing_progress()
def learn(parent: Parent, origin: str, folder: str, lock: str, settings: str) -> None:
    """`origin` is the folder of the run to start from, and empty from scratch."""
    os.nice(5)  # Where the loop may not have real-time priority, it must still come first.
    run = Run.inherit(int(lock), Path(folder))
    source: Run | None = None
    if run.checkpoint.exists():
        source = run
    elif origin:
        source = Run.open(Path(origin))
    process = LearnerProcess(parent, source, run, FinetuneSettings.model_validate_json(settings))
    process.state.save()
    parent.ready(HAS_TWIN if process.strategy.has_twin else "")
    process.serve()
    process.state.save()


if __name__ == "__main__":
    run_child(learn)
