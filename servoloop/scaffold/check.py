"""Finds a robot folder's mistakes with no hardware. Each problem gives the file, the key and the fix."""

from collections.abc import Iterator

import mujoco
import numpy as np

from servoloop.core.errors import ServoloopError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.spec.channels import Actuator
from servoloop.hardware.buses import bus_type, require_bus
from servoloop.scaffold.inference import CHANNELS
from servoloop.scaffold.rehearsal import rehearsal_problems
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model, require_self_contained

ROBOTS = 16
TRIAL_S = 4.0
QUICKEST_REPLY_S = 0.0005
"""What a quick USB adapter and a board add to each exchange."""
BUS_SHARE = 0.8
SLACK = 1e-3


def find_problems(robot: Robot) -> list[str]:
    problems = list(_bus_problems(robot))
    try:
        require_self_contained(robot)
        model = Model.load(robot)
        problems += _sensor_problems(model)
        for actuator in robot.spec.actuators:
            problems += _actuator_problems(model, actuator)
        problems += _start_problems(model)
        problems = problems or list(_trial_problems(robot)) or list(rehearsal_problems(robot))
    except ServoloopError as error:
        problems.append(str(error))
    return problems


def _bus_problems(robot: Robot) -> Iterator[str]:
    spec = robot.spec
    try:
        require_bus(spec.bus.kind)
    except ServoloopError as error:
        yield f"{robot.folder / SPEC_FILE}: {error}"
    busy_s = bus_type(spec.bus.kind).tick_wire_s(spec)
    if busy_s and (most := BUS_SHARE / (busy_s + QUICKEST_REPLY_S)) < spec.rate_hz:
        yield (
            f'{robot.folder / SPEC_FILE}: "rate_hz" is {spec.rate_hz:g}, but at {spec.bus.baud} baud a tick takes '
            f'{1000 * busy_s:.1f} ms, so the bus carries {most:.0f} Hz at most. Lower "rate_hz", or raise "bus.baud".'
        )


def _sensor_problems(model: Model) -> Iterator[str]:
    for sensor in model.robot.spec.sensors:
        where = f'{model.robot.folder / SPEC_FILE}: sensor "{sensor.name}"'
        if sensor.source:
            kind = mujoco.mjtSensor(model.mj.sensor_type[model.find("sensor", sensor.source)]).name.removeprefix(
                "mjSENS_"
            )
            units = [CHANNELS[kind][0] if kind in CHANNELS else sensor.unit, *["m/s"] * (kind == "JOINTVEL")]
        else:
            kind = mujoco.mjtJoint(model.mj.jnt_type[model.find("joint", sensor.name)]).name.removeprefix("mjJNT_")
            units = {"HINGE": ["rad"], "SLIDE": ["m"]}.get(kind, [])
        if not units:
            yield f'{where} is on a {kind.lower()} joint, which no encoder reads. Give it a model sensor as "source".'
        elif sensor.unit not in units:
            yield f'{where} has the unit "{sensor.unit}", but reads a {kind.lower()}. Set "unit" to "{units[0]}".'


def _actuator_problems(model: Model, actuator: Actuator) -> Iterator[str]:
    where, file = f'{model.robot.folder / SPEC_FILE}: actuator "{actuator.name}"', model.robot.spec.simulation.model
    modelled = model.mj.actuator(model.find("actuator", actuator.name))
    if (modelled.biastype[0] != 0 and modelled.biasprm[1] < 0) != (actuator.mode == "position"):
        yield f'{where} has mode = "{actuator.mode}", but in {file} it is the other kind. Change "mode", or the model.'
        return
    if modelled.ctrllimited[0]:
        yield from _outside(where, "", actuator.min, actuator.max, modelled.ctrlrange, f"its ctrlrange in {file}")
    if modelled.trntype[0] != int(mujoco.mjtTrn.mjTRN_JOINT) or not actuator.sensor:
        return
    joint = model.mj.joint(modelled.trnid[0])
    if joint.name != actuator.sensor and actuator.sensor in model.encoder_names():
        yield f'{where} names the sensor "{actuator.sensor}", but in {file} it moves "{joint.name}". Correct "sensor".'
    elif actuator.mode == "position" and (modelled.gear[0] != 1 or modelled.dyntype[0]):
        yield f'{where} is a servo, but in {file} it has a gear or a filter. Make it a <position> with gear="1".'
    elif modelled.gear[0] * modelled.gainprm[0] < 0:
        yield f'{where} lowers its reading when driven forward. Turn its gear round in {file}, and set "sign" to -1.'
    elif joint.limited[0] and actuator.mode == "position":
        yield from _outside(where, "", actuator.min, actuator.max, joint.range, f"its joint in {file}")
    elif joint.limited[0] and actuator.travel:
        yield from _outside(where, "travel.stops", *actuator.travel.stops, joint.range, f"its joint in {file}")
    elif joint.limited[0]:
        yield f'{where} can drive its joint into the stops that {file} gives it. Add "travel".'


def _start_problems(model: Model) -> Iterator[str]:
    simulation, joints = model.robot.spec.simulation, list(map(model.mj.joint, range(model.mj.njnt)))
    for key in ("start", "practice"):
        for joint in (each for each in joints if each.limited[0] and each.name in getattr(simulation, key)):
            where, limits = (
                f'{model.robot.folder / SPEC_FILE}: "simulation.{key}"',
                getattr(simulation, key)[joint.name],
            )
            yield from _outside(
                where, joint.name, min(limits), max(limits), joint.range, f"that joint in {simulation.model}"
            )


def _outside(where: str, key: str, low: float, high: float, limits: np.ndarray, what: str) -> Iterator[str]:
    slack = SLACK * (limits[1] - limits[0])
    for beyond, own, limit, fix in (
        (low < limits[0] - slack, low, limits[0], f'Raise "{key or "min"}"'),
        (high > limits[1] + slack, high, limits[1], f'Lower "{key or "max"}"'),
    ):
        if beyond:
            yield f"{where} allows {own:g}, but {what} stops at {limit:.4g}. {fix}, or widen that range."


def _trial_problems(robot: Robot) -> Iterator[str]:
    """Shake the simulated robot about. A divergence, or a task that fails, raises with its own message."""
    spec, rng = robot.spec, np.random.default_rng(0)
    env = RobotBatch(robot, ROBOTS, seed=0, practice=True)
    history, task = env.stepper.history, robot.task
    actions, rewards, values = np.zeros((ROBOTS, len(spec.actuators))), [], []
    starts = RobotBatch(robot, 4 * ROBOTS, seed=0).stepper.history
    if task.ended(starts).all():
        yield f'{task.path}: `ended` is true at the start pose. Correct it, or "simulation.start" in {SPEC_FILE}.'
        return
    if not task.ready(starts).any():
        yield f'{task.path}: `ready` is never true at the start pose. Correct it, or "simulation.start" in {SPEC_FILE}.'
    for _ in range(round(min(TRIAL_S * spec.rate_hz, 500))):
        fresh = rng.uniform(spec.low, spec.high, actions.shape)
        actions = np.where(rng.random(actions.shape) < 10 * spec.period_s, fresh, actions)
        task.reset(history)
        task.ready(history)
        rewards.append(env.step(actions).reward)
        values.append(history.values[:, -1] - history.values[:, -2])
    if np.ptp(rewards) == 0:
        yield f"{task.path}: `reward` is always {rewards[0][0]:g}. Make it depend on what the robot does."
    counts = np.abs(np.array(values)[len(values) // 2 :] / spec.per_count).max(axis=(0, 1))
    for actuator, sensor in zip(spec.actuators, spec.driven, strict=True):
        if actuator.sensor and counts[sensor] < 1.5:
            yield (
                f'{robot.folder / spec.simulation.model}: "{actuator.name}" hardly moves its joint. Strengthen it, or'
                " exclude the contacts of shapes that overlap there."
            )
