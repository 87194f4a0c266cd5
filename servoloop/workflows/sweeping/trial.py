"""One trial's round, on whichever node gets it. Its run folder travels with it, so nodes need no shared disk."""

import tempfile
import threading
from pathlib import Path
from typing import Any

import ray
from ray import tune

from servoloop.core.errors import Fault
from servoloop.system.child import Killed
from servoloop.workflows.simulation.train import run_train
from servoloop.workflows.sweeping.trial_store import read_folder, write_folder

SEND_EVERY_S = 60.0
"""The most work that a lost node costs."""


def train_trial(config: dict[str, Any], store: Any, target: str | None, scratch: Path) -> None:
    """`target` is None for a robot folder, which comes from `store`. The sweep clears `scratch`, on its own node."""
    name, flags = config["trial"]["name"], config["trial"]["flags"]
    with tempfile.TemporaryDirectory(dir=scratch if scratch.is_dir() else None) as own:
        run, robot = Path(own, "run"), Path(own, "robot")
        done = threading.Event()
        earlier = ray.get(store.fetch.remote(name))
        write_folder(run, earlier)
        write_folder(robot, {} if target else ray.get(store.robot.remote()))

        def send() -> None:
            if run.exists():
                ray.get(store.keep.remote(name, read_folder(run)))

        def send_often() -> None:
            # A run's files are replaced whole, so a copy taken at any time is as good as a run that was killed.
            while not done.wait(SEND_EVERY_S):
                send()

        sender = threading.Thread(target=send_often, daemon=True)
        sender.start()
        try:
            result = run_train(target or robot, None, flags, run, resume=bool(earlier))
            trial_result = {key: result[key] for key in ("steps", "return_mean", "success_rate")}
        except Fault as error:
            if isinstance(error, Killed) or error.__cause__:
                raise  # Not the settings' doing, but the node's or the task's. Tune tries again.
            trial_result = {"error": str(error)}
        finally:
            done.set()
            sender.join()
        send()
    tune.report({"outcome": trial_result})
