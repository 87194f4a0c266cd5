"""What a servo does beyond MuJoCo's position actuator, which gives it a gain and a torque limit.

    goal ─▶ trapezoid ─▶ target ─▶ backlash ─▶ MuJoCo's control    load, speed ─▶ MuJoCo's dry friction

MuJoCo's own actuators can limit the target's speed, but have none of the rest. A run of physics steps is worked out
ahead, so that a batch needs one call into MuJoCo for each tick. The emulator's runs are one step long.
"""

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.servos.figures import UNLIMITED

NEVER_REACHED = UNLIMITED / 1000
"""A twin's factor on a limit that is not there leaves it above this."""


class ServoDynamics:
    """The position servos of a batch of robots. Arrays are [robot, servo] unless they say otherwise."""

    def __init__(self, model: Model, size: int, step_s: float) -> None:
        joints = model.servo_joints()
        self.qpos_indices = model.mj.jnt_qposadr[joints]
        self.dofs = model.mj.jnt_dofadr[joints]
        self._step_s = step_s
        self.targets = np.zeros((size, len(joints)))
        """What each servo's own controller aims at."""
        self.target_speeds = np.zeros_like(self.targets)
        self.loads = np.zeros_like(self.targets)
        """The torque that each motor puts into its gears."""

    def state(self) -> State:
        """The live arrays, not copies."""
        return {"servo_targets": self.targets, "servo_target_speeds": self.target_speeds, "servo_loads": self.loads}

    def rest_at(self, which: Mask, targets: Array) -> None:
        """Stop the chosen servos' targets here."""
        np.copyto(self.targets, targets, where=which)
        np.copyto(self.target_speeds, 0.0, where=which)
        np.copyto(self.loads, 0.0, where=which)

    def follow(self, goals: Array, params: ModelParams) -> Array:
        """Move the targets towards [robot, step, servo] goals, and return where they are in each step."""
        step_s, top_speed, acceleration = self._step_s, params.goal_speed, params.goal_acceleration
        most_change = acceleration * step_s
        can_jump = acceleration.min() >= NEVER_REACHED  # Then less than half of the arithmetic is needed.
        if can_jump and top_speed.min() >= NEVER_REACHED and goals.shape[1] > 1:
            self.targets[:], self.target_speeds[:] = goals[:, -1], (goals[:, -1] - goals[:, -2]) / step_s
            return goals
        targets = np.empty_like(goals)
        for step in range(goals.shape[1]):
            gap = goals[:, step] - self.targets
            if can_jump:
                self.target_speeds[:] = _clip(gap / step_s, top_speed)
            else:
                wanted = _clip(stoppable_speed(gap, acceleration, step_s), top_speed)
                self.target_speeds += _clip(wanted - self.target_speeds, most_change)
            self.targets += self.target_speeds * step_s
            targets[:, step] = self.targets
        return targets

    def controls(self, goals: Array, qpos: Array, qvel: Array, params: ModelParams) -> Array:
        """[robot, step, servo] controls for MuJoCo's next steps, from such goals and its present state.

        Within the backlash an error gives no torque. A loaded joint therefore rests half of the backlash further from
        its target, just as it would with a loose joint in series.
        """
        targets = self.follow(goals, params)
        if not params.backlash.any():
            return targets
        ahead_s = self._step_s * np.arange(goals.shape[1])[:, None]
        positions = qpos.take(self.qpos_indices, axis=1)[:, None] + qvel.take(self.dofs, axis=1)[:, None] * ahead_s
        return np.asarray(targets - _clip(targets - positions, params.backlash[:, None] / 2))

    def friction(self, qvel: Array, params: ModelParams) -> Array:
        """The dry friction of each servo's joint, at its latest load. Stiction fades with speed: Stribeck's curve."""
        sliding: Array = params.dof_frictionloss.take(self.dofs, axis=1) + params.load_friction * np.abs(self.loads)
        if not params.stiction.any():
            return sliding
        speeds = np.abs(qvel.take(self.dofs, axis=1))
        return np.asarray(sliding * (1 + params.stiction * np.exp(-speeds / params.stiction_speed)))

    def note_loads(self, qfrc_actuator: Array, qvel: Array, params: ModelParams) -> None:
        """A servo's damping is mostly its motor's back-EMF, so that part of the drive never reaches the gears."""
        self.loads[:] = (qfrc_actuator - params.dof_damping * qvel).take(self.dofs, axis=1)


def stoppable_speed(gap: Array, acceleration: Array, step_s: float) -> Array:
    """The speed v for one step, after which braking just closes the gap: |gap| = |v|·step + v²/(2·acceleration)."""
    return np.asarray(2 * gap / (step_s + np.sqrt(step_s**2 + 2 * np.abs(gap) / acceleration)))


def _clip(values: Array, most: Array) -> Array:
    """np.clip would be much slower on small arrays."""
    clipped: Array = np.minimum(np.maximum(values, -most), most)
    return clipped
