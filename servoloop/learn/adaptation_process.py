"""The learner process of `finetune`: reads the log, learns, and publishes candidate policies."""

import os
import time
from pathlib import Path

from servoloop.controller.child import Parent, run_child
from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Log
from servoloop.controller.policy import Policy
from servoloop.core.files import write_atomically
from servoloop.core.run import Run
from servoloop.learn.adaptation import Adaptation

ROUND_S = 0.5
"""How often the learner looks for new steps and orders, and publishes its actor."""


def learn(parent: Parent, source: str, folder: str) -> None:
    """A line from the parent is an order to roll back to the run's best policy."""
    run = Run.open(Path(folder))
    adaptation = Adaptation(Run.open(Path(source)), run, FinetuneSettings.model_validate(run.record.settings))
    log = Log(run.log)
    adaptation.version = max(adaptation.version, log.last_version())
    adaptation.save()
    os.nice(19)  # Where the loop may not have real-time priority, it must still come first.
    parent.ready()
    saved_at, busy = time.monotonic(), True
    while (orders := parent.listen(0 if busy else ROUND_S)) is not None:
        if orders:
            adaptation.adopt(Policy.load(run.policy))
        adaptation.read(log)
        updates, round_ends = adaptation.updates, time.monotonic() + ROUND_S
        while (busy := adaptation.update()) and time.monotonic() < round_ends:
            pass
        if orders or adaptation.updates > updates:
            write_atomically(run.candidate, adaptation.export())
        if time.monotonic() - saved_at > adaptation.training.settings.checkpoint_s:
            adaptation.save()
            saved_at = time.monotonic()
    adaptation.save()


if __name__ == "__main__":
    run_child(learn)
