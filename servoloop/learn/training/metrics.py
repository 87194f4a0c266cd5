"""Writes a run's metrics: one line for each evaluation."""

import json
from dataclasses import fields
from typing import Any

import numpy as np

from servoloop.core.arrays import State
from servoloop.core.errors import Fault
from servoloop.formats.run import Run
from servoloop.learn.collector import Collector
from servoloop.sim.evaluation import Score
from servoloop.system.files import write_atomically


def metrics_line(evaluation: State, seconds: float, learning: State, collector: Collector) -> dict[str, Any]:
    """`learning` holds the newest of each figure that the learner reports."""
    return {
        "steps": evaluation["steps"],
        "seconds": round(seconds, 3),
        **evaluation["score"],
        **learning,
        **{f"reward.{name}": mean for name, mean in collector.take_reward_terms().items()},
        "training_return": float(np.mean(collector.returns)) if collector.returns else None,
    }


def append_line(run: Run, line: dict[str, Any]) -> None:
    try:
        with run.metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")
    except OSError as error:
        raise Fault(f"cannot write {run.metrics}: {error.strerror}") from error


def drop_lines_after(run: Run, steps: int) -> State | None:
    """A run that was killed has metrics from after its checkpoint, and those steps are about to be taken again.

    Returns the `steps` and the `score` of the last line that is left.
    """
    earlier = [line for line in run.metric_lines() if line["steps"] <= steps]
    write_atomically(run.metrics, "".join(f"{json.dumps(line)}\n" for line in earlier).encode())
    if not earlier:
        return None
    return {"score": {each.name: earlier[-1].get(each.name) for each in fields(Score)}, "steps": earlier[-1]["steps"]}
