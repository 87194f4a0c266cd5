"""Loads a robot's MuJoCo model, and binds its joints and motors to the robot file by name."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

import mujoco
import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.errors import Fault, InputError
from servoloop.core.robot import Robot
from servoloop.core.validation import suggest
from servoloop.formats.robot_folder import copy_files, robot_files
from servoloop.sim.mujoco_log import silence_mujoco
from servoloop.sim.servos.motors import install_motors

FREE_AXES = ("x", "y", "z", "roll", "pitch", "yaw")
DIVERGED = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{what}")) for what in ("QPOS", "QVEL", "QACC", "CTRL")]

silence_mujoco()


@dataclass(frozen=True)
class Model:
    robot: Robot
    mj: mujoco.MjModel
    substeps: int
    """Physics steps in one tick."""

    @classmethod
    def load(
        cls, robot: Robot, longest_step_s: float = np.inf, edit: Callable[[mujoco.MjSpec], None] = lambda spec: None
    ) -> "Model":
        """Compile the model, after `edit`. Its timestep is shortened until a whole number of them makes one tick.

        Its floor gets the middle of `floor_friction`, so that the emulator's is like those of training.
        """
        path = robot.folder / robot.spec.simulation.model
        try:
            spec = mujoco.MjSpec.from_file(str(path))
            edit(spec)
            for body in spec.bodies:
                body.simple = False  # Or MuJoCo would refuse to move a centred body's centre of mass.
            mj = spec.compile()
        except ValueError as error:
            raise InputError(f"{path}: {error}") from error
        substeps = ceil(robot.spec.period_s / min(mj.opt.timestep, longest_step_s) - 1e-9)
        mj.opt.timestep = robot.spec.period_s / substeps
        model = cls(robot, mj, substeps)
        if robot.spec.simulation.servos.motor_from_kind:
            install_motors(mj, robot.spec, model.servo_actuators(), model.servo_joints())
        if friction := robot.spec.simulation.randomise.floor_friction:
            model._set_floor_friction(sum(friction) / 2)
        return model

    def floor_geoms(self) -> Array:
        """The ids of the model's planes."""
        return np.flatnonzero(self.mj.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE))

    def floor_pairs(self) -> Array:
        """The ids of the contact pairs with the floor. Each has a friction of its own."""
        floor = self.floor_geoms()
        return np.flatnonzero(np.isin(self.mj.pair_geom1, floor) | np.isin(self.mj.pair_geom2, floor))

    def _set_floor_friction(self, sliding: float) -> None:
        """Whatever touches it: between geoms of equal priority, MuJoCo would take the higher friction."""
        mj, floor = self.mj, self.floor_geoms()
        mj.geom_priority[floor] = mj.geom_priority.max(initial=0) + 1
        mj.geom_friction[floor, 0] = mj.pair_friction[self.floor_pairs(), :2] = sliding

    def find(self, kind: str, name: str) -> int:
        """The id of the "joint", "actuator", "sensor", "site", "body", "camera" or "key" called `name`."""
        code = getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
        index = int(mujoco.mj_name2id(self.mj, code, name))
        if index < 0:
            count = {
                "joint": self.mj.njnt,
                "actuator": self.mj.nactuator,
                "sensor": self.mj.nsensor,
                "site": self.mj.nsite,
                "body": self.mj.nbody,
                "camera": self.mj.ncam,
                "key": self.mj.nkey,
            }[kind]
            known = filter(None, (mujoco.mj_id2name(self.mj, code, each) for each in range(count)))
            path = self.robot.folder / self.robot.spec.simulation.model
            raise InputError(f'{path} has no {kind} "{name}". {suggest(name, known)}')
        return index

    def qpos_index(self, joint: str) -> int:
        """A joint's index in `qpos`."""
        return int(self.mj.jnt_qposadr[self.find("joint", joint)])

    def rest_pose(self) -> Array:
        """[nq]: the robot file's keyframe, or else the model's own pose."""
        keyframe = self.robot.spec.simulation.keyframe
        return np.array(self.mj.key_qpos[self.find("key", keyframe)] if keyframe else self.mj.qpos0)

    def with_joint_at(self, poses: Array, name: str, values: Array) -> Array:
        """[count, nq] poses with one joint set to `values`.

        A free joint is placed by "NAME.x", .y or .z, and turned from where it is by "NAME.roll", .pitch or .yaw.
        """
        poses = poses.copy()
        joint, axis = self._split_axis(name)
        first = self.mj.jnt_qposadr[joint]
        if axis < 3:
            poses[:, first + axis] = values
        else:
            for quaternion, angle in zip(poses[:, first + 3 : first + 7], values, strict=True):
                mujoco.mju_quatIntegrate(quaternion, np.eye(3)[axis - 3], angle)
        return poses

    def speed_index(self, name: str) -> int:
        """The index in `qvel` of a joint, or of a free joint's "NAME.x" and so on."""
        joint, axis = self._split_axis(name)
        return int(self.mj.jnt_dofadr[joint]) + axis

    def middle_start(self) -> Array:
        """[nq]: the pose that episodes start about."""
        poses = self.rest_pose()[None]
        for joint, ends in self.robot.spec.simulation.start.items():
            poses = self.with_joint_at(poses, joint, np.array([sum(ends) / 2]))
        return np.asarray(poses[0])

    def _split_axis(self, name: str) -> tuple[int, int]:
        """The id of the joint that `name` means, and the index in FREE_AXES of its axis, or 0 for any other joint."""
        owner, _, axis = name.rpartition(".")
        if (joint := self.free_joint(owner)) is not None and axis.lower() in FREE_AXES:
            return joint, FREE_AXES.index(axis.lower())
        try:
            return self.find("joint", name), 0
        except InputError as error:
            if joint is None:
                raise
            raise InputError(f'the free body "{owner}" has no axis "{axis}". {suggest(axis, FREE_AXES)}') from error

    def free_joint(self, name: str) -> int | None:
        """The id of the free joint that has this name, or whose body has. None if there is none."""
        mj = self.mj
        free = np.flatnonzero(mj.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)).tolist()
        by_name = {mj.body(mj.jnt_bodyid[each]).name: each for each in free}
        by_name |= {mj.joint(each).name: each for each in free}
        return by_name.get(name) if name else None

    def loose_objects(self) -> list[int]:
        """The ids of the free bodies that are all of one piece, and no part of the robot."""
        mj = self.mj
        roots = mj.body_rootid[mj.jnt_bodyid].tolist()
        free = mj.jnt_bodyid[mj.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)].tolist()
        return [body for body in free if roots.count(body) == 1]

    def dof(self, joint: str) -> int:
        """A joint's index in `qvel`."""
        return int(self.mj.jnt_dofadr[self.find("joint", joint)])

    def encoder_names(self) -> list[str]:
        return [self.robot.spec.sensor_names[index] for index in self.robot.spec.encoders]

    def encoder_qpos_indices(self) -> list[int]:
        """Each encoder's index in `qpos`, in the robot file's order."""
        return [self.qpos_index(name) for name in self.encoder_names()]

    def encoder_dofs(self) -> list[int]:
        """Each encoder's index in `qvel`, in the robot file's order."""
        return [self.dof(name) for name in self.encoder_names()]

    def moved_joints(self) -> list[int]:
        """The id of the joint that each actuator moves. A drive may move none, and then gets 0."""
        joints = []
        for actuator in self.robot.spec.actuators:
            modelled = self.mj.actuator(self.find("actuator", actuator.name))
            moves_a_joint = modelled.trntype[0] == int(mujoco.mjtTrn.mjTRN_JOINT)
            if actuator.mode == "position" and actuator.sensor:
                joints.append(self.find("joint", actuator.sensor))
            elif actuator.mode == "position" and not moves_a_joint:
                path = self.robot.folder / self.robot.spec.simulation.model
                raise InputError(f'{path}: the servo "{actuator.name}" has no sensor, so it must act on a joint.')
            else:
                joints.append(int(modelled.trnid[0]) if moves_a_joint else 0)
        return joints

    def moved_qpos_indices(self) -> Array:
        """[actuators]: the index in `qpos` of each of the `moved_joints`."""
        return np.asarray(self.mj.jnt_qposadr[self.moved_joints()])

    def servo_actuators(self) -> list[int]:
        """The id of each position servo's actuator, in the robot file's order."""
        return [self.find("actuator", each.name) for each in self.robot.spec.actuators if each.mode == "position"]

    def servo_joints(self) -> list[int]:
        """The id of the joint that each position servo moves."""
        return [joint for joint, servo in zip(self.moved_joints(), self.robot.spec.positional, strict=True) if servo]

    def servo_settings(self) -> Array:
        """[3, servo]: the goal speed, the goal acceleration and the share of full torque that the servos are set to."""
        spec = self.robot.spec
        servos = (spec.assumed_servos[index] for index in np.flatnonzero(spec.positional))
        unset = (np.inf, np.inf, 1.0)
        rows = [(each.goal_speed, each.goal_acceleration, each.torque_limit) if each else unset for each in servos]
        return np.reshape(rows, (-1, 3)).T

    def ctrl_indices(self) -> list[int]:
        """Each actuator's index in `ctrl`, in the robot file's order."""
        return [int(self.mj.actuator_ctrladr[self.find("actuator", name)]) for name in self.robot.spec.actuator_names]

    def require_stable(self, warning_counts: Array) -> None:
        if has_diverged(warning_counts).any():
            raise self.divergence_fault()

    def divergence_fault(self) -> Fault:
        return Fault(
            f"the simulation of {self.robot.spec.name} diverged (NaN or a huge value). "
            f"Lower the timestep in {self.robot.spec.simulation.model}, or check its masses and gains."
        )


def has_diverged(warning_counts: Array) -> Mask:
    """MuJoCo resets a diverging state and carries on; only its [..., warnings] counters tell."""
    return np.asarray(warning_counts[..., DIVERGED].any(axis=-1))


def require_self_contained(robot: Robot) -> None:
    """A run keeps only a copy of the robot folder, so the model must load from such a copy."""
    Model.load(robot)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "robot")
        copy_files(robot_files(robot.folder), copy)
        try:
            Model.load(replace(robot, folder=copy))
        except InputError as error:
            raise InputError(
                f"{robot.folder / robot.spec.simulation.model} needs files from outside {robot.folder}, which a run "
                "would not keep. Move them into the folder, or let `init --model` gather them."
            ) from error
