"""Tools for a legged robot's `task.py`: what its policy and its critics see, and the parts of a reward for walking.

Everything is in the trunk's frame: x forward, y left and z up. docs/reference/tasks.md lists its sensors.
Stored runs keep a copy of their task, which imports these names, so what they compute may not change.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.toolkit import clock_phase, read_commands, read_speeds, read_values

if TYPE_CHECKING:
    from servoloop.core.history import History

__all__ = ["GOALS", "Foot", "Simulated", "Walker"]

GOALS = {"forward": "m/s", "left": "m/s", "turn": "rad/s"}
GYRO = ("gyro_x", "gyro_y", "gyro_z")
UP = ("up_x", "up_y", "up_z")
LEVEL = (0, 0, 0, 0, 0, 1)
"""What those six read at rest. It is taken off, so that zeros stand for a robot at rest."""
WAVES = ("sin", "cos")
STANDING_SHARE = 0.1
"""Of drawn goals: those that are zero."""
ONE_AXIS_SHARE = 0.2
"""Of drawn goals: those along one axis alone, as a keyboard gives them."""
SMOOTHING_CYCLES = 0.3
"""The time constant over which the trunk's velocity is smoothed, in cycles of the gait."""
STEERING_GAIN, MOST_STEERING = 1.5, 0.75
"""The turn that the policy is told grows by this many times what its last cycle fell short, up to this share of the
top rate. With much more gain it would weave, since that mean is half a cycle old."""
TOPPLING_LEAN, LOOK_AHEAD_S = 0.12, 0.2
"""It is toppling if, at its present rate, it will lean by this many radians in that time."""
RESET_RAD_S = 0.5
RESET_GAIN_PER_S = 10.0
# When it stands ready: its goals and its joints are this near to the stance, and so on.
READY_GOAL_RAD, READY_JOINT_RAD, READY_TILT, READY_SPIN = 0.03, 0.15, 0.2, 0.3
READY_WEIGHT_SHARE = 0.35


class Simulated(Protocol):
    """The `sim` of a task's training functions."""

    @property
    def delay_s(self) -> Array: ...
    def sensor(self, name: str) -> Array: ...
    def smoothed(self, name: str, seconds: float) -> Array: ...
    def mean(self, name: str) -> Array: ...


@dataclass(frozen=True)
class Foot:
    name: str
    """The model has a sensor NAME_position."""
    phase: float
    """The share of a cycle at which it lifts. It is in the air for half a cycle."""
    x: float
    y: float
    """The middle of its strides, in metres."""


@dataclass(frozen=True, kw_only=True)
class Walker:
    stance: dict[str, float]
    """The leg joints, and their angles when it stands. Each is the name of a servo and of its sensor."""
    feet: tuple[Foot, ...]
    clock_hz: float
    """Cycles of the gait a second."""
    step_height: float
    top_speeds: tuple[float, float, float]
    """Forward, left and turning: the largest goals, either way."""
    has_feedback: bool = True
    """False for servos that do not report their angles."""
    other_poses: dict[str, float] = field(default_factory=dict)
    """The servos that are not in a leg, and their angles when it stands."""
    sag: dict[str, float] = field(default_factory=dict)
    """How far its weight bends each leg joint from its goal, when it stands. It tells the floor from a hand."""

    # Goals.

    @property
    def goal_limits(self) -> dict[str, tuple[float, float]]:
        return {name: (-top, top) for name, top in zip(GOALS, self.top_speeds, strict=True)}

    def draw_goals(self, rng: np.random.Generator, count: int) -> Array:
        goals = rng.uniform(-1, 1, (count, 3)) * self.top_speeds
        kinds = rng.random((count, 1))
        one_axis = np.eye(3)[rng.integers(3, size=count)]
        goals = np.where(kinds < STANDING_SHARE + ONE_AXIS_SHARE, goals * one_axis, goals)
        return np.where(kinds < STANDING_SHARE, 0.0, goals)

    def allows_goal(self, h: "History") -> Mask:
        return np.asarray((np.abs(h.goal) <= self.top_speeds).all(axis=1))

    def should_step(self, h: "History") -> Mask:
        """Whether it is told to walk, or is toppling forward or back and must step to catch itself."""
        lean_soon = h.value("up_x") - LOOK_AHEAD_S * h.value("gyro_y")
        return np.asarray(h.goal.any(axis=1) | (np.abs(lean_soon) > TOPPLING_LEAN))

    # What the robot measures.

    @property
    def observations(self) -> dict[str, str]:
        names = dict.fromkeys(GYRO, "rad/s") | dict.fromkeys(UP, "1") | GOALS
        names |= {"walking": "1", "clock sin": "1", "clock cos": "1"}
        names |= {f"{goal} {wave}": unit for wave in WAVES for goal, unit in GOALS.items()}
        for suffix, unit in self._joint_columns.items():
            names |= {joint + suffix: unit for joint in self.stance}
        return names

    def observe(self, h: "History") -> Array:
        """Unless it should step, this is all zeros: the policy holds one pose, and no feedback can shake the legs."""
        walking = self.should_step(h)
        phase = clock_phase(h, self.clock_hz)
        sine, cosine = np.sin(phase), np.cos(phase)
        # A stride is about the goal times the clock, and a network is slow to learn such products.
        goal = self.steered_goal(h)
        strides = [goal * sine[:, None], goal * cosine[:, None]]
        columns = [read_values(h, GYRO + UP) - LEVEL, goal, walking, sine, cosine, *strides]
        if self.has_feedback:
            columns += [self.joint_offsets(h), read_speeds(h, self.stance)]
        observed = np.column_stack([*columns, self.goal_offsets(h), self.goal_offsets(h, ago=1)])
        return np.where(walking[:, None], observed, 0.0)

    def mean_turn(self, h: "History") -> Array:
        """[batch]: over the robot file's `history`. If that is one cycle of the gait, the trunk's sway cancels."""
        return h.mean("gyro_z")

    def steered_goal(self, h: "History") -> Array:
        """[batch, 3]: the goal, with its turn corrected by the gyro.

        Small differences between two legs make a robot veer, and no simulator foresees them all.
        """
        goal, most = h.goal.copy(), MOST_STEERING * self.top_speeds[2]
        goal[:, 2] += np.clip(STEERING_GAIN * (goal[:, 2] - self.mean_turn(h)), -most, most)
        return goal

    def joint_offsets(self, h: "History") -> Array:
        """[batch, joints]: how far each joint is from the stance."""
        return np.asarray(read_values(h, self.stance) - self._stance_angles)

    def goal_offsets(self, h: "History", ago: int = 0) -> Array:
        """[batch, joints]: how far each servo's goal is from the stance."""
        return np.asarray(read_commands(h, self.stance, ago) - self._stance_angles)

    def tilt(self, h: "History") -> Array:
        """[batch]: the trunk's angle from upright."""
        x, y, z = read_values(h, UP).T
        return np.asarray(np.arctan2(np.hypot(x, y), z))

    def spin(self, h: "History") -> Array:
        """[batch]: how fast the trunk turns, about any axis."""
        return np.asarray(np.linalg.norm(read_values(h, GYRO), axis=1))

    # Getting ready, on the robot.

    def reset(self, h: "History") -> Array:
        """Goal speeds that take the servos slowly to the stance."""
        goals = read_commands(h, h.actuators)
        poses = self.stance | self.other_poses
        to_go = np.array([poses.get(name, np.nan) for name in h.actuators]) - goals
        return np.asarray(np.clip(RESET_GAIN_PER_S * np.nan_to_num(to_go), -RESET_RAD_S, RESET_RAD_S))

    def ready(self, h: "History") -> Mask:
        """Whether it stands still on the floor, in its stance."""
        return np.asarray(np.all(list(self._conditions(h).values()), axis=0))

    def waiting_for(self, h: "History") -> str:
        """The first of the conditions for `ready` that is not met."""
        return next((words for words, is_met in self._conditions(h).items() if not is_met[0]), "")

    def weight_share(self, h: "History") -> Array:
        """[batch]: about 1 while it stands on the floor, and 0 or less in the air. It is 1 if `sag` is unknown."""
        expected = np.array(list(self.sag.values()))
        if not (self.has_feedback and expected.any()):
            return np.ones(len(h.goal))
        measured = read_values(h, self.sag) - read_commands(h, self.sag)
        return np.asarray(measured @ expected / (expected @ expected))

    def _conditions(self, h: "History") -> dict[str, Mask]:
        is_in_stance = np.asarray((np.abs(self.goal_offsets(h)) < READY_GOAL_RAD).all(axis=1))
        if self.has_feedback:
            sag = np.abs([self.sag.get(joint, 0.0) for joint in self.stance])
            is_in_stance &= (np.abs(self.joint_offsets(h)) < READY_JOINT_RAD + 2 * sag).all(axis=1)
        return {
            "its legs to reach the stance": is_in_stance,
            "you to put it down on the floor, and let go": self.weight_share(h) > READY_WEIGHT_SHARE,
            "it to stand level": self.tilt(h) < READY_TILT,
            "it to stand still": self.spin(h) < READY_SPIN,
        }

    # What only the simulator knows.

    @property
    def privileged(self) -> dict[str, str]:
        names = {f"velocity {axis}": "m/s" for axis in "xyz"} | {f"{goal} miss": unit for goal, unit in GOALS.items()}
        for suffix, unit in ((" height", "m"), (" x miss", "m"), (" y miss", "m")):
            names |= {foot.name + suffix: unit for foot in self.feet}
        return names | {"height": "m", "delay": "s", "steering": "rad/s"}

    def observe_privileged(self, h: "History", sim: Simulated) -> Array:
        placement = self.placement_misses(h, sim)
        feet = [self.foot_heights(sim), placement[..., 0], placement[..., 1]]
        misses = self.velocity(sim) - h.goal
        steering = (self.steered_goal(h) - h.goal)[:, 2]
        return np.column_stack([sim.sensor("velocity"), misses, *feet, self.height(sim), sim.delay_s, steering])

    def velocity(self, sim: Simulated) -> Array:
        """[batch, 3]: the trunk's, smoothed, in the terms of a goal."""
        seconds = SMOOTHING_CYCLES / self.clock_hz
        return _as_goal(sim.smoothed("velocity", seconds), sim.smoothed("gyro", seconds))

    def follows_goal(self, h: "History", sim: Simulated, within_m_s: float, within_rad_s: float) -> Mask:
        """Whether the trunk's mean velocity, since the goal was drawn, is that near to it."""
        forward, left, turn = (_as_goal(sim.mean("velocity"), sim.mean("gyro")) - h.goal).T
        return np.asarray((np.hypot(forward, left) <= within_m_s) & (np.abs(turn) <= within_rad_s))

    def height(self, sim: Simulated) -> Array:
        """[batch]: the trunk's, above the floor."""
        return sim.sensor("position")[:, 2]

    def foot_heights(self, sim: Simulated) -> Array:
        """[batch, feet]: above the floor."""
        above_trunk = np.einsum("bfi,bi->bf", self._foot_positions(sim), sim.sensor("floor_normal"))
        return np.asarray(self.height(sim)[:, None] + above_trunk)

    def stepping(self, h: "History", sim: Simulated) -> Array:
        """[batch]: 1 on average for feet that lift and land with the clock, and 0 for feet that stay down."""
        lift = np.sin(self._foot_phases(h))  # Above zero while the foot should be in the air.
        heights = np.clip(self.foot_heights(sim) / self.step_height, 0.0, 1.0)
        in_step = np.where(lift > 0, np.minimum(heights, lift), heights * lift)
        return np.asarray(math.pi * in_step.mean(axis=1))

    def placement_misses(self, h: "History", sim: Simulated) -> Array:
        """[batch, feet, 2]: from where each foot would be in even strides at the goal's velocity, to where it is."""
        forward, left, turn = h.goal.T[..., None]
        x, y = self._foot_places.T
        hip_velocities = np.stack([forward - turn * y, left + turn * x], axis=-1)
        half_strides = hip_velocities / (4 * self.clock_hz)
        wanted = self._foot_places - half_strides * np.cos(self._foot_phases(h))[..., None]
        return np.asarray(self._foot_positions(sim)[..., :2] - wanted)

    # Symmetry.

    def mirror(self, joints: dict[str, str], feet: dict[str, str]) -> dict[str, str]:
        """A task's MIRROR, from each joint's image, after a "-" if its sign changes, and each foot's image."""
        odd = ["gyro_x", "gyro_z", "up_y", "left", "turn", "velocity y", "left miss", "turn miss", "steering"]
        phases = {foot.name: foot.phase for foot in self.feet}
        shifts = {round(phases[one] - phases[other], 6) % 1 for one, other in feet.items()}
        if shifts not in ({0.0}, {0.5}):
            raise ValueError("in a gait with a mirror image, all pairs of feet step together, or all step in turn.")
        odd_with_clock = ("clock", "forward") if shifts == {0.5} else ("left", "turn")
        odd += [f"{name} {wave}" for name in odd_with_clock for wave in WAVES]
        images = {name: f"-{name}" for name in odd} | joints
        for joint in self.stance.keys() & joints.keys():
            images |= {joint + suffix: joints[joint] + suffix for suffix in self._joint_columns}
        for one, other in feet.items():
            images |= {f"{one} height": f"{other} height", f"{one} x miss": f"{other} x miss"}
            images[f"{one} y miss"] = f"-{other} y miss"
        return images

    @cached_property
    def _joint_columns(self) -> dict[str, str]:
        """What is observed of each joint: the ending of its name, and its unit."""
        measured = {" offset": "rad", " speed": "rad/s"} if self.has_feedback else {}
        return measured | {" goal": "rad", " goal before": "rad"}

    @cached_property
    def _stance_angles(self) -> Array:
        return np.array(list(self.stance.values()))

    @cached_property
    def _foot_places(self) -> Array:
        return np.array([(foot.x, foot.y) for foot in self.feet])

    def _foot_phases(self, h: "History") -> Array:
        """[batch, feet]: in radians, from the moment at which each foot lifts."""
        lifts_at = math.tau * np.array([foot.phase for foot in self.feet])
        return np.asarray(clock_phase(h, self.clock_hz)[:, None] - lifts_at)

    def _foot_positions(self, sim: Simulated) -> Array:
        """[batch, feet, 3]"""
        return np.stack([sim.sensor(f"{foot.name}_position") for foot in self.feet], axis=1)


def _as_goal(velocity: Array, gyro: Array) -> Array:
    """[batch, 3]: forward, left and turn."""
    return np.column_stack([velocity[:, :2], gyro[:, 2]])
