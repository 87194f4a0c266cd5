"""Task: a robot folder's `task.py`, loaded, and checked at every call."""

import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.errors import Fault, InputError, describe
from servoloop.core.history import History

FUNCTIONS = ("observe", "reward", "ended", "on_target", "reset", "ready")


class Task:
    """Pure numpy functions of a History. A wrong shape, a NaN or an exception in one is a Fault that names it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._module = ModuleType("task")
        self._module.__file__ = str(path)
        try:
            # Compiled by hand, because an import would leave bytecode in the user's folder and in every run.
            exec(compile(path.read_bytes(), path, "exec"), vars(self._module))
        except Exception as error:
            raise InputError(self._blame(error)) from error
        self.observations: dict[str, str] = getattr(self._module, "OBSERVATIONS", {})
        self.goals: dict[str, str] = getattr(self._module, "GOALS", {})
        for name in ("OBSERVATIONS", *FUNCTIONS, *(["draw_goals"] if self.goals else [])):
            if not getattr(self._module, name, None):
                raise InputError(f"{path}: `{name}` is missing. Define it.")
        if not all(map(_maps_text, (self.observations, self.goals))):
            raise InputError(
                f'{path}: OBSERVATIONS and GOALS map names to units, both in quotes, as in {{"cos": "1"}}.'
            )

    def observe(self, history: History) -> Array:
        return self._call("observe", (len(history.times), len(self.observations)), history).astype(np.float32)

    def reward(self, history: History) -> Array:
        """The reward for the step that led to the newest reading."""
        return self._call("reward", (len(history.times),), history)

    def ended(self, history: History) -> Mask:
        """Whether the robot has left the task's range."""
        return self._call("ended", (len(history.times),), history).astype(bool)

    def on_target(self, history: History) -> Mask:
        return self._call("on_target", (len(history.times),), history).astype(bool)

    def reset(self, history: History) -> Array:
        """The commands of the scripted reset."""
        return self._call("reset", (len(history.times), len(history.actuators)), history)

    def ready(self, history: History) -> Mask:
        """Whether the robot is calm at its start pose."""
        return self._call("ready", (len(history.times),), history).astype(bool)

    def allows_goal(self, history: History) -> Mask:
        """Whether a goal that a user sets is one that the policy was trained for. A task need not say."""
        if not hasattr(self._module, "allows_goal"):
            return np.ones(len(history.times), dtype=bool)
        return self._call("allows_goal", (len(history.times),), history).astype(bool)

    def draw_goals(self, rng: np.random.Generator, count: int) -> Array:
        if not self.goals:
            return np.zeros((count, 0))
        return self._call("draw_goals", (count, len(self.goals)), rng, count)

    def _call(self, name: str, shape: tuple[int, ...], *arguments: Any) -> Array:
        try:
            # A warning would be written to the terminal from inside a tick; the check below reports it instead.
            with np.errstate(all="ignore"):
                result = np.array(getattr(self._module, name)(*arguments), dtype=np.float64)
        except Exception as error:
            raise Fault(self._blame(error)) from error
        if result.shape != shape:
            raise Fault(f"{self.path}: `{name}` returned the shape {result.shape}, not {shape}.")
        if not np.isfinite(result).all():
            raise Fault(f"{self.path}: `{name}` returned NaN or infinity.")
        return result

    def _blame(self, error: Exception) -> str:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self.path)
        ]
        return f"{self.path}{f', line {lines[-1]}' if lines else ''}: {describe(error)}"


def _maps_text(table: Any) -> bool:
    return isinstance(table, dict) and all(isinstance(each, str) for each in (*table, *table.values()))
