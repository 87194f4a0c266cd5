"""LogRow: what is recorded of each tick on a robot, and the names of the log's columns."""

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any

from servoloop.core.robot import Robot


class Phase(StrEnum):
    """What chose a tick's command."""

    RESET = "reset"
    """The task's reset, or the wiring check."""
    POLICY = "policy"
    EXPLORE = "explore"
    """The policy, with exploration noise."""
    BRAKE = "brake"
    SHADOW = "shadow"
    """The policy, on a disarmed robot: nothing is sent."""


class Ending(StrEnum):
    """Why an episode ended."""

    TERMINATED = "terminated"
    """The robot left the task's range."""
    TRUNCATED = "truncated"
    """The episode reached its time limit."""
    STOPPED = "stopped"
    """Cut short by a budget, a signal or a fault."""


@dataclass
class LogRow:
    """One tick: the reading, the command that answered it, and what that command led to."""

    episode: int
    tick: int
    phase: Phase
    policy_version: int
    time_s: float
    """By the plant's own clock."""
    late_us: float
    """How long after its due time the tick began."""
    count: list[int]
    """[sensors]: as they came off the wire."""
    value: list[float]
    """[sensors]: in SI units."""
    goal: list[float]
    proposed: list[float]
    """[actuators]: the action, before the Guard."""
    applied: list[float]
    """[actuators]: the command that was sent, after the Guard."""
    in_force: list[float]
    """[actuators]: the command that the plant said it was carrying out, at the time of the reading."""
    reward: float | None = None
    ended: Ending | None = None
    success: bool | None = None

    def cells(self) -> list[Any]:
        """The values in the order of `columns`."""
        cells: list[Any] = []
        for value in vars(self).values():
            if isinstance(value, list):
                cells.extend(value)
            else:
                cells.append(value)
        return cells


def columns(robot: Robot) -> list[str]:
    """The names of a LogRow's fields. A field that is a list has a column FIELD.NAME for each of its channels."""
    sensors, actuators = robot.spec.sensor_names, robot.spec.actuator_names
    channels = {
        "count": sensors,
        "value": sensors,
        "goal": tuple(robot.task.goals),
        "proposed": actuators,
        "applied": actuators,
        "in_force": actuators,
    }
    names: list[str] = []
    for field in fields(LogRow):
        if field.name in channels:
            names.extend(f"{field.name}.{channel}" for channel in channels[field.name])
        else:
            names.append(field.name)
    return names
