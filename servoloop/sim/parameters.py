"""The physical parameters in which a real robot may differ from its model, found from the model and the robot file."""

from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.sim.model import Model

FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "dof_damping", "dof_frictionloss", "jnt_stiffness"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_forcerange"),
)
"""MuJoCo's. A rig also has a `delay_s`, a `dead_band` for each actuator and a `zero_error` for each sensor."""
LONGEST_DELAY_S = 0.08
SMALL_ACCELERATION = 2.0
"""In rad/s². Friction and springs are expected to be of the size that gives a joint this."""


@dataclass(frozen=True)
class Parameter:
    name: str
    unit: str
    """A "factor" is kept as its logarithm. Anything else is added to the model's value."""
    prior: float
    """The standard deviation of what is expected, before any data."""
    places: tuple[tuple[str, tuple[int, ...]], ...]
    low: float = -np.inf
    high: float = np.inf


def find_parameters(model: Model) -> list[Parameter]:
    spec = model.robot.spec
    found = [Parameter("delay", "s", 0.02, (("delay_s", ()),), 0.0, LONGEST_DELAY_S)]
    found += [each for body in range(1, model.mj.nbody) for each in _of_body(model.mj, body)]
    for index in spec.encoders:
        sensor = spec.sensors[index]
        found += _of_joint(model, sensor.name, sensor.hangs)
        found.append(Parameter(f"offset.{sensor.name}", sensor.unit, 0.02, (("zero_error", (index,)),)))
    for index, actuator in enumerate(spec.actuators):
        place = (model.find("actuator", actuator.name),)
        gains = (("actuator_gainprm", place), ("actuator_biasprm", place))
        found.append(Parameter(f"motor.{actuator.name}", "factor", 0.35, gains))
        if actuator.mode == "drive":
            band = (("dead_band", (index,)),)
            found.append(Parameter(f"dead_band.{actuator.name}", actuator.action_unit, 0.06 * actuator.max, band, 0.0))
    return found


def make_rigs(model: Model, parameters: list[Parameter], values: Array) -> dict[str, Array]:
    """[rig, ...] arrays for the FIELDS and the rest, given [rig, parameter] values."""
    spec, count = model.robot.spec, len(values)
    rigs = {name: np.repeat(getattr(model.mj, name)[None], count, axis=0) for name in FIELDS}
    rigs["delay_s"] = np.zeros(count)
    rigs["dead_band"] = np.zeros((count, len(spec.actuators)))
    rigs["zero_error"] = np.zeros((count, len(spec.sensors)))
    for parameter, column in zip(parameters, values.T, strict=True):
        value = np.clip(column, parameter.low, parameter.high)
        for name, index in parameter.places:
            place: Any = (slice(None), *index)
            view = rigs[name][place].T
            view[...] = view * np.exp(value) if parameter.unit == "factor" else view + value
    return rigs


def _of_body(mj: mujoco.MjModel, body: int) -> list[Parameter]:
    if not (mj.body_weldid[body] and mj.body_mass[body]):
        return []
    name = mj.body(body).name or f"body_{body}"
    size = max(np.linalg.norm(mj.body_ipos[body]), np.sqrt(mj.body_inertia[body].max() / mj.body_mass[body]))
    centre = [
        Parameter(f"centre_{axis}.{name}", "m", 0.25 * float(size), (("body_ipos", (body, index)),))
        for index, axis in enumerate("xyz")
    ]
    mass = Parameter(f"mass.{name}", "factor", 0.3, (("body_mass", (body,)), ("body_inertia", (body,))))
    return [mass, Parameter(f"spread.{name}", "factor", 0.3, (("body_inertia", (body,)),)), *centre]


def _of_joint(model: Model, name: str, hangs: bool) -> list[Parameter]:
    mj, dof = model.mj, model.dof(name)
    small, friction = SMALL_ACCELERATION * float(mj.dof_M0[dof]), float(mj.dof_frictionloss[dof])
    force, per = ("N", "m") if mj.jnt_type[mj.dof_jntid[dof]] == int(mujoco.mjtJoint.mjJNT_SLIDE) else ("N·m", "rad")
    found = [Parameter(f"friction.{name}", force, small + friction / 2, (("dof_frictionloss", (dof,)),), -friction)]
    if mj.dof_damping[dof]:
        found.append(Parameter(f"damping.{name}", "factor", 0.5, (("dof_damping", (dof,)),)))
    if not hangs:  # A joint that turns without end can have no spring.
        joint = model.find("joint", name)
        spring = (("jnt_stiffness", (joint,)),)
        found.append(Parameter(f"spring.{name}", f"{force}/{per}", small, spring, -float(mj.jnt_stiffness[joint])))
    return found
