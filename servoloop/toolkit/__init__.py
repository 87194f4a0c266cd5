"""Tools for a robot's `task.py`: several readings at once, a clock, angles that wrap, and forward kinematics.

Stored runs keep a copy of their task, which imports these names, so none of them may change. It needs numpy alone.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import numpy as np

from servoloop.core.arrays import Array

if TYPE_CHECKING:
    from servoloop.core.history import History

__all__ = [
    "ChainPose",
    "Hinge",
    "KinematicChain",
    "Slide",
    "clock_phase",
    "read_commands",
    "read_speeds",
    "read_values",
    "wrap_angle",
]


def read_values(h: "History", sensors: Collection[str], ago: int = 0) -> Array:
    """[batch, sensors]: `h.value` of each sensor, in the order given."""
    columns = _find_columns(h.value, h.sensors, sensors, ago)
    return h.at_tick("values", ago).take(columns, axis=1)


def read_speeds(h: "History", sensors: Collection[str], ago: int = 0) -> Array:
    """[batch, sensors]: `h.speed` of each sensor, in the order given."""
    columns = _find_columns(h.speed, h.sensors, sensors, ago)
    changes = (h.at_tick("values", ago) - h.at_tick("values", ago + 1)).take(columns, axis=1)
    elapsed_s = h.at_tick("times", ago) - h.at_tick("times", ago + 1)
    return np.asarray(changes / elapsed_s[:, None])


def read_commands(h: "History", actuators: Collection[str], ago: int = 0) -> Array:
    """[batch, actuators]: `h.command` of each actuator, in the order given."""
    columns = _find_columns(h.command, h.actuators, actuators, ago)
    return h.at_tick("commands", ago).take(columns, axis=1)


def _find_columns(read: Callable[[str, int], Array], known: tuple[str, ...], names: Collection[str], ago: int) -> Array:
    """The index of each name in `known`. A wrong name or `ago` is left to `read`, which says what is wrong."""
    if isinstance(names, str):
        raise TypeError(f'give a list of names, as in ["{names}"], and not one name.')
    read(next((name for name in names if name not in known), known[0]), ago)
    return np.array([known.index(name) for name in names], dtype=np.intp)


def clock_phase(h: "History", hz: float) -> Array:
    """[batch]: the hand of a clock that goes round `hz` times a second, in radians. Episodes start at any phase."""
    return np.asarray(2 * np.pi * (hz * h.at_tick("times") % 1))


def wrap_angle(radians: Array | float) -> Array:
    """The same angle, from -π to π. `wrap_angle(goal - angle)` is the shortest turn from an angle to a goal."""
    return np.asarray((np.asarray(radians) + np.pi) % (2 * np.pi) - np.pi)


@dataclass(frozen=True)
class _Joint:
    name: str
    """The sensor that reads it."""
    _: KW_ONLY
    axis: Sequence[float]
    """In the joint's own frame. Its length does not matter."""
    offset: Sequence[float] = (0.0, 0.0, 0.0)
    """Where the joint is, in metres, in the frame of the joint before it. The first joint's is in the world's."""
    quat: Sequence[float] = (1.0, 0.0, 0.0, 0.0)
    """How its frame is turned from that one while it reads zero: a quaternion (w, x, y, z), as in MuJoCo."""


class Hinge(_Joint):
    """A joint that turns about its axis, by the right-hand rule, in radians."""


class Slide(_Joint):
    """A joint that moves along its axis, in metres."""


class KinematicChain:
    """Hinges and slides in a row, from a fixed base to a tip. `tip` is a point in the last joint's frame."""

    def __init__(self, joints: Sequence[Hinge | Slide], tip: Sequence[float] = (0.0, 0.0, 0.0)) -> None:
        is_list = isinstance(joints, Sequence) and len(joints) > 0
        if not (is_list and all(isinstance(joint, Hinge | Slide) for joint in joints)):
            raise ValueError("a chain needs a list of one or more joints, each a Hinge or a Slide.")
        self.names = tuple(joint.name for joint in joints)
        """The joints' names, from the base to the tip."""
        self._is_slide = np.array([isinstance(joint, Slide) for joint in joints])
        self._axes = np.array([_unit_vector(joint.axis, 3, f'the axis of "{joint.name}"') for joint in joints])
        self._terms = np.array([_transform_terms(joint, axis) for joint, axis in zip(joints, self._axes, strict=True)])
        self._tip = np.append(_vector(tip, 3, "the tip"), 1.0)

    def forward(self, positions: Array) -> "ChainPose":
        """Where the chain is with its joints at `positions`, which is [batch, joints] in the order of `names`."""
        positions = np.asarray(positions, dtype=np.float64)
        count = len(self.names)
        if positions.ndim != 2 or positions.shape[1] != count:
            raise ValueError(
                f"the chain needs positions of the shape (batch, {count}), not {positions.shape}: "
                f"a column for each of {', '.join(self.names)}."
            )
        # Each joint's transform is a weighted sum of four fixed matrices, so one product gives them all.
        # In here the batch is the last axis, along which numpy works fastest.
        by_joint = positions.T
        weights = np.empty((count, 4, len(positions)))
        weights[:, 0] = 1.0
        weights[:, 1] = by_joint
        weights[:, 2] = np.sin(by_joint)
        weights[:, 3] = np.cos(by_joint)
        transforms = (self._terms @ weights).reshape(count, 4, 4, len(positions))

        frames = transforms[:, :3].copy()  # [joints, 3, 4, batch]: each joint's rotation and position in the world.
        for joint in range(1, count):
            np.einsum("ikb,kjb->ijb", frames[joint - 1], transforms[joint], out=frames[joint])
        return ChainPose(self, frames)


class ChainPose:
    """What `KinematicChain.forward` returns. Everything is in the world's frame, in metres."""

    def __init__(self, chain: KinematicChain, frames: Array) -> None:
        self._chain = chain
        self._rotations = frames[:, :, :3]  # [joints, 3, 3, batch]
        self._origins = frames[:, :, 3]  # [joints, 3, batch]
        self._tip = chain._tip @ frames[-1]  # [3, batch]

    @property
    def tip(self) -> Array:
        """[batch, 3]: where the tip is."""
        return np.array(self._tip.T)

    @property
    def rotation(self) -> Array:
        """[batch, 3, 3]: how the last joint's frame, which carries the tip, is turned. Its columns are its axes."""
        return np.array(self._rotations[-1].transpose(2, 0, 1))

    @property
    def joints(self) -> Array:
        """[batch, joints, 3]: where each joint is. A slide's point moves with it."""
        return np.array(self._origins.transpose(2, 0, 1))

    def direction(self, vector: Sequence[float]) -> Array:
        """[batch, 3]: a vector that is fixed in the last joint's frame, such as the way that a hand points."""
        return np.asarray((_vector(vector, 3, "the vector") @ self._rotations[-1]).T)

    def point(self, offset: Sequence[float]) -> Array:
        """[batch, 3]: a point that is fixed in the last joint's frame, as the tip is."""
        return np.asarray(self._origins[-1].T + self.direction(offset))

    def angular_jacobian(self) -> Array:
        """[batch, 3, joints]: the last frame's angular velocity for a unit speed of each joint."""
        return np.where(self._chain._is_slide, 0.0, self._axes().transpose(2, 1, 0))

    def jacobian(self) -> Array:
        """[batch, 3, joints]: the tip's velocity for a unit speed of each joint."""
        axes = self._axes()
        levers = self._tip - self._origins
        # The cross product of each axis with its lever. `np.cross` takes several times as long on a small batch.
        yzx, zxy = (1, 2, 0), (2, 0, 1)
        turning = axes.take(yzx, 1) * levers.take(zxy, 1) - axes.take(zxy, 1) * levers.take(yzx, 1)
        velocities = np.where(self._chain._is_slide[:, None, None], axes, turning)
        return np.asarray(velocities.transpose(2, 1, 0))

    def _axes(self) -> Array:
        """[joints, 3, batch]"""
        return np.asarray(np.einsum("jikb,jk->jib", self._rotations, self._chain._axes))


def _transform_terms(joint: Hinge | Slide, axis: Array) -> Array:
    """[16, 4]: four flattened 4×4 matrices, whose sum with the weights 1, q, sin q and cos q is the transform from
    the joint's frame at the position q to the frame before it."""
    mounting = np.eye(4)
    mounting[:3, :3] = _rotation_matrix(_unit_vector(joint.quat, 4, f'the quat of "{joint.name}"'))
    mounting[:3, 3] = _vector(joint.offset, 3, f'the offset of "{joint.name}"')

    constant = np.eye(4)
    linear, sine, cosine = np.zeros((3, 4, 4))
    if isinstance(joint, Slide):
        linear[:3, 3] = axis
    else:  # Rodrigues' formula: the part of a vector along the axis stays, and the rest turns.
        along_axis = np.outer(axis, axis)
        constant[:3, :3] = along_axis
        sine[:3, :3] = _cross_matrix(axis)
        cosine[:3, :3] = np.eye(3) - along_axis
    return np.reshape(mounting @ np.array([constant, linear, sine, cosine]), (4, 16)).T


def _rotation_matrix(quat: Array) -> Array:
    w, cross = quat[0], _cross_matrix(quat[1:])
    return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)


def _cross_matrix(vector: Array) -> Array:
    """The matrix that takes `other` to `np.cross(vector, other)`."""
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _vector(numbers: Sequence[float], size: int, what: str) -> Array:
    mistake = ValueError(f"{what} must be {size} finite numbers, not {numbers!r}.")
    try:
        vector = np.array(numbers, dtype=np.float64)
    except (TypeError, ValueError):
        raise mistake from None
    if vector.shape != (size,) or not np.isfinite(vector).all():
        raise mistake
    return vector


def _unit_vector(numbers: Sequence[float], size: int, what: str) -> Array:
    vector = _vector(numbers, size, what)
    length = np.linalg.norm(vector)
    if length == 0:
        raise ValueError(f"{what} must not be all zeros.")
    return np.asarray(vector / length)
