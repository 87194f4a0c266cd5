"""What is shown beside a robot, and is no part of the model: a goal, and a push."""

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.task import Task

POINT_GOALS = {"x": "m", "y": "m", "z": "m"}
"""A task with these goals asks for a point in the world."""
MOST_GOALS_LISTED = 6
GREEN, RED = (0.1, 0.7, 0.3, 0.6), (0.85, 0.15, 0.1, 1.0)
BALL_RADIUS, ARROW_LENGTH, ARROW_WIDTH = 0.02, 0.5, 0.008
"""As shares of `size`, the distance from which the scene is seen."""


def mark_goal(scene: mujoco.MjvScene, task: Task, goal: Array, size: float) -> None:
    """A ball, if the goal is a point."""
    if list(task.goals.items()) == list(POINT_GOALS.items()):
        _add(scene, mujoco.mjtGeom.mjGEOM_SPHERE, np.asarray(goal, dtype=float), BALL_RADIUS * size, GREEN)


def goal_rows(task: Task, goal: Array) -> dict[str, str]:
    """The goal in words, for a table on the screen."""
    rows = list(zip(task.goals.items(), goal, strict=True))[:MOST_GOALS_LISTED]
    return {name: f"{value:+.2f} {'' if unit == '1' else unit}" for (name, unit), value in rows}


def mark_push(scene: mujoco.MjvScene, place: Array, direction: Array, size: float) -> None:
    arrow = _add(scene, mujoco.mjtGeom.mjGEOM_ARROW, place, 0.0, RED)
    end = place + ARROW_LENGTH * size * direction
    mujoco.mjv_connector(arrow, mujoco.mjtGeom.mjGEOM_ARROW, ARROW_WIDTH * size, place, end)


def _add(
    scene: mujoco.MjvScene, kind: mujoco.mjtGeom, place: Array, radius: float, colour: tuple[float, ...]
) -> mujoco.MjvGeom:
    shape = scene.geoms[scene.ngeom]
    mujoco.mjv_initGeom(shape, kind, np.full(3, radius), place, np.eye(3).ravel(), np.array(colour, dtype=np.float32))
    scene.ngeom += 1
    return shape
