"""Finds a robot folder's mistakes with no hardware. Each problem gives the file, the key and the fix."""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import ServoloopError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.actuator import Actuator
from servoloop.hardware.buses import bus_type, require_bus
from servoloop.scaffold.inference.sensors import SENSOR_KINDS, sensor_kind
from servoloop.scaffold.placement import placement_problems
from servoloop.scaffold.rehearsal import rehearsal_problems
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model, require_self_contained
from servoloop.system.progress import stage

SHAKEN_ROBOTS = 16
SHAKING_S = 4.0
SETTLING_S = 1.0
MOST_SHAKING_TICKS = 500
NEW_ACTIONS_PER_S = 10
QUICKEST_REPLY_S = 0.0005
"""What a quick USB adapter and a board add to each exchange."""
BUS_SHARE = 0.8
"""Of each tick, the most that the bus may be busy for."""
REST_SHARE = 0.05
"""Of a servo's range, how far its rest may lie from the start pose."""
ROUNDING_SHARE = 1e-3
"""Of a range in the model, how far a figure in the robot file may lie outside it."""


class _Range(NamedTuple):
    """A range in the robot file, and the keys that set its ends."""

    low: float
    high: float
    low_key: str
    high_key: str


def find_problems(robot: Robot) -> list[str]:
    """Compare the robot's files. If they agree, shake it in simulation, and if that goes well, rehearse a run."""
    problems = list(_device_problems(robot))
    try:
        require_self_contained(robot)
        model = Model.load(robot)
        problems += _sensor_problems(model)
        for actuator in robot.spec.actuators:
            problems += _actuator_problems(model, actuator)
        problems += _start_problems(model)
        problems += _rest_problems(model)
        if not problems:
            problems = list(placement_problems(model, model.middle_start()))
        if not problems:
            with stage("shaking it in simulation"):
                problems = list(_shaking_problems(robot))
        if not problems:
            with stage("rehearsing a run"):
                problems = list(rehearsal_problems(robot))
    except ServoloopError as error:
        problems.append(str(error))
    return problems


def _device_problems(robot: Robot) -> Iterator[str]:
    """A Python device's file is not run: it may need libraries that only the robot's computer has."""
    for name in robot.spec.buses:
        yield from _bus_problems(robot, robot.spec.part(name))
    for name, device in robot.spec.python_devices.items():
        file, _ = device.file_and_function
        if not (robot.folder / file).is_file():
            yield f'{robot.folder / SPEC_FILE}: "devices.{name}.source" names {file}, which the folder lacks.'


def _bus_problems(robot: Robot, spec: RobotSpec) -> Iterator[str]:
    """`spec` is one serial device's part of the robot."""
    try:
        require_bus(spec.bus.kind)
    except ServoloopError as error:
        yield f"{robot.folder / SPEC_FILE}: {error}"
    busy_s = bus_type(spec.bus.kind).tick_wire_s(spec)
    if not busy_s:
        return
    highest_rate_hz = BUS_SHARE / (busy_s + QUICKEST_REPLY_S)
    if highest_rate_hz < spec.rate_hz:
        yield (
            f'{robot.folder / SPEC_FILE}: "rate_hz" is {spec.rate_hz:g}, but at {spec.bus.baud} baud a tick takes '
            f"{1000 * busy_s:.1f} ms, so the bus carries {highest_rate_hz:.0f} Hz at most. "
            f'Lower "rate_hz", or raise "{spec.bus_table}.baud".'
        )


def _sensor_problems(model: Model) -> Iterator[str]:
    for sensor in model.robot.spec.sensors:
        where = f'{model.robot.folder / SPEC_FILE}: sensor "{sensor.name}"'
        if sensor.source:
            kind = sensor_kind(model.mj, model.find("sensor", sensor.source))
            units = [SENSOR_KINDS[kind].unit if kind in SENSOR_KINDS else sensor.unit]
            if kind == "JOINTVEL":  # Its joint may be a slide.
                units.append("m/s")
        else:
            joint_type = model.mj.jnt_type[model.find("joint", sensor.name)]
            kind = mujoco.mjtJoint(joint_type).name.removeprefix("mjJNT_")
            units = {"HINGE": ["rad"], "SLIDE": ["m"]}.get(kind, [])
        if not units:
            yield f'{where} is on a {kind.lower()} joint, which no encoder reads. Give it a model sensor as "source".'
        elif sensor.unit not in units:
            yield f'{where} has the unit "{sensor.unit}", but reads a {kind.lower()}. Set "unit" to "{units[0]}".'


def _actuator_problems(model: Model, actuator: Actuator) -> Iterator[str]:
    where = f'{model.robot.folder / SPEC_FILE}: actuator "{actuator.name}"'
    file = model.robot.spec.simulation.model
    modelled = model.mj.actuator(model.find("actuator", actuator.name))
    is_servo = actuator.mode == "position"
    modelled_as_servo = modelled.biastype[0] != 0 and modelled.biasprm[1] < 0
    if modelled_as_servo != is_servo:
        yield f'{where} has mode = "{actuator.mode}", but in {file} it is the other kind. Change "mode", or the model.'
        return
    commands = _Range(actuator.min, actuator.max, low_key="min", high_key="max")
    if modelled.ctrllimited[0]:
        yield from _range_problems(where, commands, modelled.ctrlrange, f"its ctrlrange in {file}")
    if modelled.trntype[0] != int(mujoco.mjtTrn.mjTRN_JOINT) or not (actuator.sensor or is_servo):
        return
    joint = model.mj.joint(modelled.trnid[0])
    if joint.name != actuator.sensor and actuator.sensor in model.encoder_names():
        yield f'{where} names the sensor "{actuator.sensor}", but in {file} it moves "{joint.name}". Correct "sensor".'
    elif is_servo and (modelled.gear[0] != 1 or modelled.dyntype[0]):
        yield f'{where} is a servo, but in {file} it has a gear or a filter. Make it a <position> with gear="1".'
    elif modelled.gear[0] * modelled.gainprm[0] < 0:
        yield f'{where} lowers its reading when driven forward. Turn its gear round in {file}, and set "sign" to -1.'
    elif joint.limited[0] and is_servo:
        yield from _range_problems(where, commands, joint.range, f"its joint in {file}")
    elif joint.limited[0] and actuator.travel:
        stops = _Range(*actuator.travel.stops, low_key="travel.stops", high_key="travel.stops")
        yield from _range_problems(where, stops, joint.range, f"its joint in {file}")
    elif joint.limited[0]:
        yield f'{where} can drive its joint into the stops that {file} gives it. Add "travel".'


def _start_problems(model: Model) -> Iterator[str]:
    simulation = model.robot.spec.simulation
    for key in ("start", "practice", "start_speed", "practice_speed"):
        for name in getattr(simulation, key):
            if model.free_joint(name) is not None and model.mj.joint(model.free_joint(name)).name == name:
                yield (
                    f'{model.robot.folder / SPEC_FILE}: "simulation.{key}" gives one range to the free joint "{name}". '
                    f'Name an axis, as in "{name}.x" or "{name}.yaw".'
                )
    for key, poses in (("start", simulation.start), ("practice", simulation.practice)):
        where = f'{model.robot.folder / SPEC_FILE}: "simulation.{key}"'
        for joint in map(model.mj.joint, range(model.mj.njnt)):
            if joint.limited[0] and joint.name in poses:
                ends = poses[joint.name]
                allowed = _Range(min(ends), max(ends), low_key=joint.name, high_key=joint.name)
                yield from _range_problems(where, allowed, joint.range, f"that joint in {simulation.model}")


def _rest_problems(model: Model) -> Iterator[str]:
    """The operator is asked for the start pose, and a servo with no sensor then goes to its rest at full speed."""
    spec = model.robot.spec
    starts = model.middle_start()[model.moved_qpos_indices()]
    for actuator, start in zip(spec.actuators, starts, strict=True):
        away = abs(actuator.rest_position - start)
        if actuator.pulse and not actuator.sensor and away > REST_SHARE * (actuator.max - actuator.min):
            yield (
                f'{model.robot.folder / SPEC_FILE}: actuator "{actuator.name}" starts at {start:.3g}, and would jump '
                f'to {actuator.rest_position:.3g} when armed. Correct "rest", or "simulation.start".'
            )


def _range_problems(where: str, allowed: _Range, modelled: Array, what: str) -> Iterator[str]:
    """A problem for each end of `allowed` that lies outside the model's range, which `what` names."""
    lowest, highest = modelled
    slack = ROUNDING_SHARE * (highest - lowest)
    if allowed.low < lowest - slack:
        fix = f'Raise "{allowed.low_key}", or widen that range.'
        yield f"{where} allows {allowed.low:g}, but {what} stops at {lowest:.4g}. {fix}"
    if allowed.high > highest + slack:
        fix = f'Lower "{allowed.high_key}", or widen that range.'
        yield f"{where} allows {allowed.high:g}, but {what} stops at {highest:.4g}. {fix}"


def _is_ever_ready(robot: Robot, env: RobotBatch) -> bool:
    """At once or, if its servos hold a pose, once the robot has settled under its weight."""
    spec = robot.spec
    holds_a_pose = any(each.pose is not None for each in spec.actuators)
    for _ in range(round(SETTLING_S * spec.rate_hz) if holds_a_pose else 0):
        if robot.task.ready(env.stepper.history).any():
            return True
        env.advance(np.zeros((len(env.obs), len(spec.actuators))))
    return bool(robot.task.ready(env.stepper.history).any())


def _shaking_problems(robot: Robot) -> Iterator[str]:
    """Give simulated robots random actions. A divergence, or a task that fails, raises with its own message."""
    spec, task = robot.spec, robot.task
    env = RobotBatch(robot, SHAKEN_ROBOTS, seed=0, practice=True)
    starts = RobotBatch(robot, 4 * SHAKEN_ROBOTS, seed=0)
    if task.ended(starts.stepper.history).all():
        yield f'{task.path}: `ended` is true at the start pose. Correct it, or "simulation.start" in {SPEC_FILE}.'
        return
    if not _is_ever_ready(robot, starts):
        yield f'{task.path}: `ready` is never true at the start pose. Correct it, or "simulation.start" in {SPEC_FILE}.'

    rng = np.random.default_rng(0)
    history = env.stepper.history
    actions = np.zeros((SHAKEN_ROBOTS, len(spec.actuators)))
    rewards, moves = [], []
    for _ in range(round(min(SHAKING_S * spec.rate_hz, MOST_SHAKING_TICKS))):
        new_actions = rng.uniform(spec.low, spec.high, actions.shape)
        changes = rng.random(actions.shape) < NEW_ACTIONS_PER_S * spec.period_s
        actions = np.where(changes, new_actions, actions)
        task.reset(history)  # A step calls neither of these two, and they may fail as well.
        task.ready(history)
        before = history.values[:, -1].copy()
        step = env.step(actions)
        rewards.append(step.reward)
        moves.append(np.where(step.ended[:, None], 0.0, history.values[:, -1] - before))  # A restart is no motion.
    if np.ptp(rewards) == 0:
        yield f"{task.path}: `reward` is always {rewards[0][0]:g}. Make it depend on what the robot does."
    later_moves = np.array(moves[len(moves) // 2 :])  # [tick, robot, sensor], once the robots have settled.
    most_counts_per_tick = np.abs(later_moves / spec.per_count).max(axis=(0, 1))
    for actuator, sensor in zip(spec.actuators, spec.driven, strict=True):
        allowed_counts_per_tick = (actuator.max_speed or np.inf) * spec.period_s / abs(spec.per_count[sensor])
        if actuator.sensor and most_counts_per_tick[sensor] < min(1.5, allowed_counts_per_tick / 2):
            yield (
                f'{robot.folder / spec.simulation.model}: "{actuator.name}" hardly moves its joint. Strengthen it, or'
                " exclude the contacts of shapes that overlap there."
            )
