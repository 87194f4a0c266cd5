"""InferredRobot: what `init` has worked out about a robot, before its files are written."""

from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.scaffold.tips import Tip

Entry = dict[str, Any]
"""The keys and values of one table in robot.toml, in the order in which they are written."""


@dataclass(frozen=True)
class DrivenJoint:
    """What the starter task knows of a joint."""

    sensor: str
    actuator: str
    home: float
    reach: float
    """How far from home its goals lie."""
    stiffness: float
    """With `damping`, the gains by which the reset brings it home."""
    damping: float


@dataclass
class InferredRobot:
    """All that the templates of a robot folder are filled from."""

    bus: str
    keyframe: str | None = None
    sensors: list[Entry] = field(default_factory=list)
    actuators: list[Entry] = field(default_factory=list)
    joints: list[DrivenJoint] = field(default_factory=list)
    tips: list[Tip] = field(default_factory=list)


def start_pose(inferred: InferredRobot, model: mujoco.MjModel) -> Array:
    """[nq]: the keyframe, or else the model's own pose."""
    return np.asarray(model.key(inferred.keyframe).qpos if inferred.keyframe else model.qpos0)
