"""Simulates each of a recording's episodes from its first readings, with its commands alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.spec import RobotSpec
from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.parameters import twin_params
from servoloop.sim.physics import Physics, queue_length
from servoloop.sim.sensing import sensordata_index
from servoloop.sysid.observer.fit import needs_observer
from servoloop.sysid.observer.tracks import driven_unaided, latest_rows
from servoloop.sysid.prediction import SETTLING_TICKS, settled_start
from servoloop.sysid.windows import Windows, lead_in_ticks


@dataclass(frozen=True)
class SimulatedEpisode:
    number: int
    times: Array
    """[row]: those of the recording."""
    values: Array
    """[row, sensor]"""


def simulated_rows(spec: RobotSpec, recording: Recording) -> Array:
    """All but those in which nothing was sent, or a hand held the robot."""
    return np.flatnonzero(driven_unaided(spec, recording))


def simulate_episodes(model: Model, twin: Twin | None, recording: Recording) -> Iterator[SimulatedEpisode]:
    """In the recording's order, with a row for each of its `simulated_rows`. It must have some."""
    spec = model.robot.spec
    rows = simulated_rows(spec, recording)
    values = recording.group("value", model.encoder_names())
    episodes, ticks = (recording.column(name).astype(np.int64) for name in ("episode", "tick"))
    times = recording.column("time_s").astype(np.float64)
    commands = recording.group("applied", spec.actuator_names)
    is_lost = recording.lost_writes(spec)

    for own in np.split(rows, np.flatnonzero(np.diff(episodes[rows])) + 1):
        # A missed tick, or a lost command, leaves the command before it in force.
        every_tick = np.arange(ticks[own[0]], ticks[own[-1]] + 1)
        arrived = own[~is_lost[own] | (own == own[0])]
        sent = commands[latest_rows(arrived, ticks, every_tick)]
        first_ticks = every_tick[0] + np.arange(1 + SETTLING_TICKS)
        by_encoder = [np.interp(first_ticks, ticks[own], column) for column in values[own].T]
        first_readings = np.reshape(by_encoder, (-1, len(first_ticks))).T
        simulated = _simulate(model, twin, first_readings, sent)
        yield SimulatedEpisode(int(episodes[own[0]]), times[own], simulated[ticks[own] - every_tick[0]])


def _simulate(model: Model, twin: Twin | None, first_readings: Array, sent: Array) -> Array:
    """[tick, sensor], from [1 + SETTLING_TICKS, encoder] readings and [tick, actuator] commands."""
    spec = model.robot.spec
    # Before the episode, a servo is taken to have held its joint where it is, so its target has yet to set out.
    at_first = np.zeros(len(spec.sensors))
    at_first[spec.encoders] = first_readings[0]
    earlier = np.where(spec.positional & spec.has_sensor, at_first[spec.driven], sent[0])
    lead_in, queued = lead_in_ticks(spec), queue_length(spec) - 1
    commands = np.vstack([np.tile(earlier, (lead_in + queued, 1)), sent])[None]

    speeds = np.gradient(first_readings, spec.period_s, axis=0, edge_order=2)[0]
    start = np.hstack([first_readings[0], speeds])[None]
    if not needs_observer(model) and len(sent) >= SETTLING_TICKS:
        first_commands = commands[:, : lead_in + queued + SETTLING_TICKS]
        window = Windows(np.zeros(1, dtype=int), start, first_commands, first_readings[None, 1:])
        start = settled_start(model, twin, window, SETTLING_TICKS)

    params, physics = twin_params(model, twin, 1), Physics(model, 1)
    physics.reset(np.arange(1), params)
    positions, speeds = np.hsplit(start, 2)
    physics.batch.qpos[:] = model.middle_start()  # What no sensor measures starts as it does in training.
    physics.batch.qpos[:, model.encoder_qpos_indices()] = positions - params.zero_error[:, spec.encoders]
    physics.batch.qvel[:, model.encoder_dofs()] = speeds
    first_qpos = physics.batch.qpos.copy()
    physics.lead_in(commands[:, : lead_in + queued])
    sourced = [index for index, each in enumerate(spec.sensors) if each.source]
    recorded = physics.advance(commands[:, lead_in:], record=("qpos", "sensordata") if sourced else ("qpos",))

    readings = np.zeros((len(sent), len(spec.sensors)))
    substeps = model.substeps * np.arange(len(sent))
    readings[:, spec.encoders] = np.vstack([first_qpos, recorded["qpos"][0]])[substeps][:, model.encoder_qpos_indices()]
    for index in sourced:  # MuJoCo's sensors describe the state before each substep.
        sensor = spec.sensors[index]
        measured_at = np.maximum(substeps - round(sensor.delay_ms / 1000 / model.mj.opt.timestep), 0)
        readings[:, index] = recorded["sensordata"][0, measured_at, sensordata_index(model, sensor)]
    return np.asarray(readings + params.zero_error)
