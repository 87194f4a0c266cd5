"""The physical parameters in which a real robot may differ from its model.

A Parameter is one named way of changing the simulator's ModelParams, such as a body's mass or a motor's strength.
A twin is a value for some of them.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.spec.servo_figures import MOST_LOAD_FRICTION
from servoloop.core.twin import Twin
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.servos.figures import servo_figures

LONGEST_DELAY_S = 0.08
LONGEST_EXTRA_LAG_S = 0.06
OBSTACLE_KINDS = ("travel_below", "travel_above", "clearance")
"""Those of the `obstacle_parameters`."""
SMALL_ACCELERATION = 2.0
"""In rad/s². Friction and springs are expected to be of the size that gives a joint this."""
USUAL_OFFSETS = {"m": 0.015, "rad": 0.03, "rad/s": 0.01, "1": 0.03}
"""By unit: how far off a camera or an IMU tends to be."""
SLIDING = 0
"""Of a geom's three coefficients of friction."""


class ParamEntry(NamedTuple):
    """A place in one robot's ModelParams: the name of an array, and an index into it."""

    array: str
    at: tuple[int, ...] = ()
    sign: int = 1
    """With −1, an amount is taken away."""


@dataclass(frozen=True)
class Parameter:
    name: str
    unit: str
    """A "factor" is kept as its logarithm. Anything else is added to the model's value."""
    prior: float
    """The standard deviation of what is expected, before any data."""
    entries: list[ParamEntry]
    """What it changes."""
    low: float = -np.inf
    high: float = np.inf
    optional: bool = False
    """A fit leaves it as it is in the model, with all of its kind, unless that predicts worse."""
    guesses: tuple[float, ...] = ()
    """Values for a fit to try, because no gradient may lead to them: a limit shows only once it is reached."""
    least_step: float = 0.0
    """A smaller change may have no effect in simulation."""

    @property
    def kind(self) -> str:
        """Names are KIND, or KIND.OWNER."""
        return self.name.partition(".")[0]


def make_params(model: Model, parameters: list[Parameter], values: Array) -> ModelParams:
    """The model's own numbers, changed by [robot, parameter] `values`."""
    params = ModelParams.nominal(model, len(values))
    for parameter, column in zip(parameters, values.T, strict=True):
        value = np.clip(column, parameter.low, parameter.high)
        for entry in parameter.entries:
            of_every_robot: Any = (slice(None), *entry.at)
            view = getattr(params, entry.array)[of_every_robot].T  # With robots last, `value` broadcasts.
            if parameter.unit == "factor":
                view *= np.exp(value)
            else:
                view += entry.sign * value
    return params


def twin_parameters(model: Model, twin: Twin) -> list[Parameter]:
    """Those that a twin has values for, in its own order."""
    every = find_parameters(model) + sensor_parameters(model) + obstacle_parameters(model) + object_parameters(model)
    by_name = {each.name: each for each in every}
    if not twin.values.keys() <= by_name.keys():
        raise InputError(f"the twin was fitted to another model than that of {model.robot.folder}.")
    return [by_name[name] for name in twin.values]


def twin_params(model: Model, twin: Twin | None, count: int) -> ModelParams:
    """`count` robots that are just like the twin or, if there is none, like the model."""
    if twin is None:
        return ModelParams.nominal(model, count)
    return make_params(model, twin_parameters(model, twin), np.tile(list(twin.values.values()), (count, 1)))


def find_parameters(model: Model) -> list[Parameter]:
    """Those of the mechanism, which every fit can use. Twin files store their names."""
    spec = model.robot.spec
    # A servo's target moves at its top speed towards any part of a far goal, so it feels only whole steps of delay.
    least_step = model.mj.opt.timestep if spec.positional.any() else 0.0
    delay = Parameter("delay", "s", 0.02, [ParamEntry("delay_s")], low=0.0, high=LONGEST_DELAY_S)
    found = [replace(delay, guesses=(0.02, 0.05), least_step=least_step)]
    for body in range(1, model.mj.nbody):  # Body 0 is the world.
        found += _body_parameters(model.mj, body)
    for index in spec.encoders:
        sensor = spec.sensors[index]
        found += _joint_parameters(model, sensor.name, sensor.hangs)
        zero_error = ParamEntry("zero_error", (index,))
        found.append(Parameter(f"offset.{sensor.name}", sensor.unit, 0.02, [zero_error], optional=True))
    for index in range(len(spec.actuators)):
        found += _actuator_parameters(model, index)
    return found + _servo_parameters(model)


def sensor_parameters(model: Model) -> list[Parameter]:
    """Of the sensors that are not encoders: each one's offset, and each device's lag. Only an observer fits them."""
    found, by_device = [], defaultdict(list)
    for index, sensor in enumerate(model.robot.spec.sensors):
        if sensor.source:
            prior = max(USUAL_OFFSETS.get(sensor.unit, sensor.noise), sensor.bias, abs(sensor.per_count or 0))
            entries = [ParamEntry("zero_error", (index,))]
            found += [Parameter(f"offset.{sensor.name}", sensor.unit, prior, entries)] if prior else []
            by_device[sensor.device].append((index, sensor.delay_ms / 1000))
    for device, sensors in by_device.items():
        entries = [ParamEntry("extra_lag_s", (index,)) for index, _ in sensors]
        stated_s = max(lag_s for _, lag_s in sensors)
        lag = Parameter(f"lag.{device}", "s", 0.015, entries, low=-stated_s, high=LONGEST_EXTRA_LAG_S)
        found.append(replace(lag, least_step=model.mj.opt.timestep))
    return found


def object_parameters(model: Model) -> list[Parameter]:
    """The mass and the sliding friction of each loose object. Things vary far more than a robot's own parts do."""
    mj, found = model.mj, []
    for body in model.loose_objects():
        name = body_name(mj, body)
        masses = [ParamEntry("body_mass", (body,)), ParamEntry("body_inertia", (body,))]
        geoms = np.flatnonzero(mj.geom_bodyid == body).tolist()
        surfaces = [ParamEntry("geom_friction", (geom, SLIDING)) for geom in geoms]
        found += [Parameter(f"mass.{name}", "factor", 0.8, masses), Parameter(f"grip.{name}", "factor", 0.5, surfaces)]
    return found


def obstacle_parameters(model: Model) -> list[Parameter]:
    """How much further the robot can go than its model: past each joint's limits, and into what each body touches.

    They are not fitted. A recording gives the least that each can be.
    """
    mj, found = model.mj, []
    for index in model.robot.spec.encoders:
        sensor = model.robot.spec.sensors[index]
        joint = model.find("joint", sensor.name)
        if mj.jnt_limited[joint]:
            prior = 0.01 * float(np.ptp(mj.jnt_range[joint]))
            for kind, end, sign in (("travel_below", 0, -1), ("travel_above", 1, 1)):
                entries = [ParamEntry("jnt_range", (joint, end), sign)]
                found.append(Parameter(f"{kind}.{sensor.name}", sensor.unit, prior, entries, low=0.0))
    for body in np.flatnonzero(mj.body_weldid).tolist():
        # Contacts push within the margin. They are sought within margin + gap, which for a mesh cannot be negative.
        geoms = np.flatnonzero(mj.geom_bodyid == body).tolist()
        entries = [ParamEntry("geom_margin", (geom,), -1) for geom in geoms]
        entries += [ParamEntry("geom_gap", (geom,)) for geom in geoms]
        found.append(Parameter(f"clearance.{body_name(mj, body)}", "m", 0.003, entries, low=0.0))
    return found


def body_name(mj: mujoco.MjModel, body: int) -> str:
    return str(mj.body(body).name or f"body_{body}")


def _actuator_parameters(model: Model, index: int) -> list[Parameter]:
    """Its strength and its torque limit. A drive also has a dead band, and a rotor of its own."""
    mj, actuator = model.mj, model.robot.spec.actuators[index]
    motor, name = model.find("actuator", actuator.name), actuator.name
    gains = [ParamEntry("actuator_gainprm", (motor,)), ParamEntry("actuator_biasprm", (motor,))]
    limit = [ParamEntry("actuator_forcerange", (motor,))]
    torque_limit = Parameter(f"torque_limit.{name}", "factor", 0.35, limit, optional=True, guesses=(-0.4, -0.8, -1.2))
    if actuator.mode == "position":  # A weak servo loses gain and torque together.
        return [Parameter(f"motor.{name}", "factor", 0.35, gains + limit), torque_limit]

    band = [ParamEntry("dead_band", (index,))]
    found = [
        Parameter(f"motor.{name}", "factor", 0.35, gains),
        Parameter(f"dead_band.{name}", actuator.action_unit, 0.06 * actuator.max, band, low=0.0, optional=True),
    ]
    if mj.actuator_forcelimited[motor]:
        found.append(torque_limit)
    if mj.actuator_trntype[motor] == int(mujoco.mjtTrn.mjTRN_JOINT):
        found.append(_rotor(mj, f"rotor.{name}", [int(mj.actuator_trnid[motor, 0])]))
    return found


def _rotor(mj: mujoco.MjModel, name: str, joints: list[int]) -> Parameter:
    """The inertia of these joints' motors: a factor or, where the model has none, an amount."""
    dofs = sorted(set(mj.jnt_dofadr[joints].tolist()))
    entries = [ParamEntry("dof_armature", (dof,)) for dof in dofs]
    if mj.dof_armature[dofs].any():
        return Parameter(name, "factor", 0.4, entries)
    unit = "kg" if mj.jnt_type[joints[0]] == int(mujoco.mjtJoint.mjJNT_SLIDE) else "kg·m²"
    return Parameter(name, unit, 0.5 * float(mj.dof_M0[dofs].mean()), entries, low=0.0, optional=True)


def _servo_parameters(model: Model) -> list[Parameter]:
    """The servos share these. Each one's own would slow the fit by a third, and seldom be determined."""
    figures = servo_figures(model.robot.spec)
    if not figures:
        return []
    frictions = [each.load_friction for each in figures]
    least_friction, most_friction = -min(frictions), MOST_LOAD_FRICTION - max(frictions)
    least_backlash = -min(each.backlash for each in figures)
    turns = any(each.unit == "rad" for each in model.robot.spec.actuators)
    play_unit, usual_play = ("rad", 0.015) if turns else ("m", 0.0005)
    load_friction = [ParamEntry("load_friction")]
    return [
        Parameter("goal_speed", "factor", 0.3, [ParamEntry("goal_speed")], optional=True, guesses=(-0.4, -0.8)),
        # A recording may have been made with another setting, or with no limit.
        Parameter(
            "goal_acceleration", "factor", 1.0, [ParamEntry("goal_acceleration")], optional=True, guesses=(-1.5, 3.0)
        ),
        _rotor(model.mj, "rotor", model.servo_joints()),
        Parameter("load_friction", "1", 0.15, load_friction, least_friction, most_friction, optional=True),
        Parameter("stiction", "1", 0.4, [ParamEntry("stiction")], low=0.0, optional=True),
        Parameter("stiction_speed", "factor", 0.7, [ParamEntry("stiction_speed")], optional=True),
        Parameter("backlash", play_unit, usual_play, [ParamEntry("backlash")], low=least_backlash, optional=True),
    ]


def _body_parameters(mj: mujoco.MjModel, body: int) -> list[Parameter]:
    """Its mass, how widely that is spread (its inertia at a given mass), and its centre of mass."""
    can_move = mj.body_weldid[body] != 0
    if not (can_move and mj.body_mass[body]):
        return []
    name = body_name(mj, body)
    mass, inertia = ParamEntry("body_mass", (body,)), ParamEntry("body_inertia", (body,))
    found = [
        Parameter(f"mass.{name}", "factor", prior=0.3, entries=[mass, inertia]),
        Parameter(f"spread.{name}", "factor", prior=0.3, entries=[inertia]),
    ]
    gyration_radius_m = np.sqrt(mj.body_inertia[body].max() / mj.body_mass[body])
    size_m = float(max(np.linalg.norm(mj.body_ipos[body]), gyration_radius_m))
    for index, axis in enumerate("xyz"):
        centre = ParamEntry("body_ipos", (body, index))
        found.append(Parameter(f"centre_{axis}.{name}", "m", prior=0.25 * size_m, entries=[centre]))
    return found


def _joint_parameters(model: Model, name: str, hangs: bool) -> list[Parameter]:
    """Its dry friction, its damping and its spring. The lower bounds keep each total from going negative."""
    mj, dof, joint = model.mj, model.dof(name), model.find("joint", name)
    slides = mj.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE)
    force_unit, stiffness_unit = ("N", "N/m") if slides else ("N·m", "N·m/rad")
    small_force = SMALL_ACCELERATION * float(mj.dof_M0[dof])

    friction = float(mj.dof_frictionloss[dof])
    entries = [ParamEntry("dof_frictionloss", (dof,))]
    found = [Parameter(f"friction.{name}", force_unit, small_force + friction / 2, entries, low=-friction)]
    if mj.dof_damping[dof]:
        found.append(Parameter(f"damping.{name}", "factor", prior=0.5, entries=[ParamEntry("dof_damping", (dof,))]))
    else:  # No factor would give it any.
        unit, entries = ("N·s/m" if slides else "N·m·s/rad"), [ParamEntry("dof_damping", (dof,))]
        found.append(Parameter(f"damping.{name}", unit, small_force, entries, low=0.0, optional=True))
    if not hangs:  # A joint that turns without end can have no spring.
        stiffness = float(mj.jnt_stiffness[joint])
        entries = [ParamEntry("jnt_stiffness", (joint,))]
        found.append(Parameter(f"spring.{name}", stiffness_unit, small_force, entries, low=-stiffness, optional=True))
    return found
