"""ModelParams: the numbers that the simulator runs on, for each robot of a batch."""

from dataclasses import dataclass, replace

import numpy as np

from servoloop.core.arrays import Array
from servoloop.sim.model import Model
from servoloop.sim.servos.figures import UNLIMITED, servo_figures

STICTION_SPEED = 1.0
"""In rad/s, until a fit finds another."""
MUJOCO_FIELDS = (
    "body_mass",
    "body_inertia",
    "body_ipos",
    "dof_armature",
    "dof_damping",
    "dof_frictionloss",
    "jnt_stiffness",
    "jnt_range",
    "geom_margin",
    "geom_gap",
    "geom_friction",
    "actuator_gainprm",
    "actuator_biasprm",
    "actuator_forcerange",
)


@dataclass
class ModelParams:
    """The numbers of a batch of simulated robots. Checkpoints store each array under its field's name."""

    # The MUJOCO_FIELDS, each [robot, ...] over its shape in MjModel.
    body_mass: Array
    body_inertia: Array
    body_ipos: Array
    dof_armature: Array
    dof_damping: Array
    dof_frictionloss: Array
    """With no load."""
    jnt_stiffness: Array
    jnt_range: Array
    geom_margin: Array
    geom_gap: Array
    geom_friction: Array
    actuator_gainprm: Array
    actuator_biasprm: Array
    actuator_forcerange: Array
    """A servo's supply voltage is in these three: see `scale_strength`."""

    # The rest are applied outside MuJoCo.
    delay_s: Array
    """[robot]: from sending a command until it acts."""
    dead_band: Array
    """[robot, actuator]: the part of a command that has no effect."""
    zero_error: Array
    """[robot, sensor]: what is added to each true value."""
    extra_lag_s: Array
    """[robot, sensor]: what is added to the `delay_ms` of each that is not an encoder."""

    # These are [robot, servo], for the position servos alone. `sim/servos/dynamics.py` applies them.
    goal_speed: Array
    goal_acceleration: Array
    """The limits of the trapezoid by which a servo's own target follows its goal."""
    load_friction: Array
    """The share of the motor's torque that is added to the dry friction."""
    stiction: Array
    """The share by which all of the dry friction is greater at rest."""
    stiction_speed: Array
    """Each such speed takes 63% off the stiction."""
    backlash: Array
    """The whole play."""

    @classmethod
    def nominal(cls, model: Model, count: int) -> "ModelParams":
        """`count` robots that are just like the model."""
        spec = model.robot.spec
        figures = servo_figures(spec)
        set_speeds, set_accelerations, torque_shares = model.servo_settings()
        top_speeds = np.minimum([each.goal_speed for each in figures], set_speeds)
        of_servos = {
            "goal_speed": np.minimum(top_speeds, UNLIMITED),
            "goal_acceleration": np.minimum(set_accelerations, UNLIMITED),
            "load_friction": np.array([each.load_friction for each in figures]),
            "stiction": np.zeros(len(figures)),
            "stiction_speed": np.full(len(figures), STICTION_SPEED),
            "backlash": np.array([each.backlash for each in figures]),
        }
        params = cls(
            **{name: np.repeat(getattr(model.mj, name)[None], count, axis=0) for name in MUJOCO_FIELDS},
            delay_s=np.zeros(count),
            dead_band=np.zeros((count, len(spec.actuators))),
            zero_error=np.zeros((count, len(spec.sensors))),
            extra_lag_s=np.zeros((count, len(spec.sensors))),
            **{name: np.repeat(row[None], count, axis=0) for name, row in of_servos.items()},
        )
        params.actuator_forcerange[:, model.servo_actuators()] *= torque_shares[:, None]
        return params

    @classmethod
    def live(cls, model: Model) -> "ModelParams":
        """One robot, whose MUJOCO_FIELDS are the model's own arrays, but for its friction with no load."""
        own = {name: getattr(model.mj, name)[None] for name in MUJOCO_FIELDS if name != "dof_frictionloss"}
        return replace(cls.nominal(model, 1), **own)

    def scale_strength(self, actuators: list[int], factors: Array) -> None:
        """Scale these actuators' gains and torque limits by [robot, actuator] factors, as a supply voltage does."""
        for array in (self.actuator_gainprm, self.actuator_biasprm, self.actuator_forcerange):
            array[:, actuators] *= factors[..., None]

    def arrays(self) -> dict[str, Array]:
        """The arrays themselves, not copies, by name."""
        return dict(vars(self))
