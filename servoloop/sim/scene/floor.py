"""Gives each robot of a batch a floor of its own, with a friction and a slope."""

import math

import mujoco
import numpy as np
from mujoco.batch import Batch

from servoloop.core.arrays import Array, State
from servoloop.core.errors import InputError
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.parameters import SLIDING


class Floor:
    """The floor is the model's planes. It is they that tilt, and not gravity, so an IMU still reads the true vertical.

    Make it before the Batch, which copies the model, and then `attach` that.
    """

    def __init__(self, model: Model) -> None:
        mj = self._mj = model.mj
        self._ranges = ranges = model.robot.spec.simulation.randomise
        self._planes = model.floor_geoms()
        self._pairs = model.floor_pairs()
        self._free_joints = mj.jnt_qposadr[mj.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
        self._arrays: dict[str, Array] = {}
        if (ranges.floor_friction or ranges.slope) and not len(self._planes):
            path = model.robot.folder / model.robot.spec.simulation.model
            raise InputError(f'"floor_friction" and "slope" need a floor, and {path} has no geom of type "plane".')
        if ranges.slope:  # MuJoCo does not read the orientation of a geom that was compiled in its body's frame.
            mj.geom_sameframe[self._planes] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE

    def attach(self, batch: Batch) -> None:
        if self._ranges.floor_friction and len(self._pairs):
            self._arrays["pair_friction"] = batch.expand("pair_friction")
        if self._ranges.slope:
            self._arrays["geom_quat"] = batch.expand("geom_quat")

    def reset(self, ids: Array, params: ModelParams, poses: Array, rng: np.random.Generator) -> None:
        """Draw new floors for the chosen robots, and tilt the free bodies of their [robot, nq] poses to match.

        The friction goes into `params`, which has a row for each.
        """
        if self._ranges.floor_friction:
            friction = rng.uniform(*self._ranges.floor_friction, len(ids))
            params.geom_friction[:, self._planes, SLIDING] = friction[:, None]
            if len(self._pairs):  # A pair has one for each direction of sliding.
                self._arrays["pair_friction"][ids[:, None], self._pairs, :2] = friction[:, None, None]
        if self._ranges.slope:
            for robot, pose in zip(ids, poses, strict=True):
                self._tilt(robot, pose, rng.uniform(0, self._ranges.slope), rng.uniform(0, math.tau))

    def state(self) -> State:
        return dict(self._arrays)

    def _tilt(self, robot: int, pose: Array, angle: float, direction: float) -> None:
        tilt = np.empty(4)
        mujoco.mju_axisAngle2Quat(tilt, np.array([math.cos(direction), math.sin(direction), 0.0]), angle)
        for plane in self._planes:
            mujoco.mju_mulQuat(self._arrays["geom_quat"][robot, plane], tilt, self._mj.geom_quat[plane])
        pivot = self._mj.geom_pos[self._planes[0]]
        for first in self._free_joints:
            position, orientation = pose[first : first + 3], pose[first + 3 : first + 7]
            mujoco.mju_rotVecQuat(position, position - pivot, tilt)
            position += pivot
            mujoco.mju_mulQuat(orientation, tilt, orientation.copy())
