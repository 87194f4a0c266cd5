"""Estimates the momentum of a joint that carries a swinging load, from how this very rig has just moved.

A load throws its joint about far faster than the joint drifts, so the readings say little of where it will coast to.
The robot file's `sway` is near enough for the travel limits, which look again at every tick, but not for a stop, which
gets one try: on a rig with a heavier load it is out by several rad/s. So this fits, by least squares,

    momentum = speed · (1 + spread · sin²(load)) + sway · d/dt sin(load)
    d/dt momentum = gain · (the command, some ticks late) − drag · speed + a steady force

where momentum is in units of the joint's speed. What the motion has not shown stays near the robot file's figures.
"""

import math
from dataclasses import dataclass

import numpy as np

from servoloop.controller.trace import Trace, impulse
from servoloop.core.arrays import Array
from servoloop.core.spec import RobotSpec

WINDOW_S = 0.7
MOST_DELAYS = 4
"""The unknown delay is fitted as a blend of up to this many, from none to the longest."""
MODEL_ERROR = 0.02
"""What the equations leave out (friction, cogging, a dead band), as a share of the speed that needs full braking."""


@dataclass(frozen=True)
class Term:
    """One part of the fit."""

    columns: Array
    expected: Array | float
    """What their coefficients are taken to be, before any reading."""
    leeway: Array | float
    """How far from that they may well lie."""


@dataclass(frozen=True)
class Momentum:
    position: float
    """The middle about which the loads throw the joint."""
    reach: float
    """How far from there they can throw it."""
    speed: float
    """At which that middle will drift, once the commands on their way have acted."""
    doubt: float
    """The root mean square of the fit's errors in speed."""
    gain: float
    """The acceleration that a unit of command gives."""


def estimate_momentum(spec: RobotSpec, index: int, trace: Trace) -> Momentum:
    """`index` is that of a drive with `travel.sway`. The trace must hold two ticks."""
    actuator = spec.actuators[index]
    assert actuator.travel
    travel, full = actuator.travel, max(actuator.max, -actuator.min)
    longest_delay_s = max(travel.delay_ms / 1000 - spec.period_s, 0.0)
    delays_s = np.linspace(0, longest_delay_s, min(MOST_DELAYS, 1 + math.ceil(longest_delay_s / spec.period_s - 1e-6)))
    times, values, commands = trace.last(math.ceil(WINDOW_S * spec.rate_hz) + 2)
    positions = values[:, spec.driven[index]]
    angles = values[:, [spec.sensor_names.index(name) for name in travel.sway]]

    # Each row of the fit stands for the time between two readings.
    steps_s, middles_s = np.diff(times), (times[1:] + times[:-1]) / 2
    speeds = np.diff(positions) / steps_s
    swaying = np.diff(np.sin(angles), axis=0) / steps_s[:, None]
    spreading = np.sin((angles[1:] + angles[:-1]) / 2) ** 2 * speeds[:, None]
    sent = impulse(times, commands[:, index], times[-1:])
    still_to_act = np.column_stack([sent - impulse(times, commands[:, index], middles_s - each) for each in delays_s])
    still_to_go = positions[-1] - (positions[1:] + positions[:-1]) / 2

    sways, braking_speed = np.array(list(travel.sway.values())), full / actuator.brake_gain
    likely_gain = 1 / (actuator.brake_gain * max(travel.delay_ms / 1000, spec.period_s)) / len(delays_s)
    terms = {
        "momentum": Term(np.ones((len(speeds), 1)), 0.0, 1e3 * braking_speed),
        "sway": Term(-swaying, sways, np.abs(sways) / 2),
        "spread": Term(-spreading, 0.0, 0.5),
        "gain": Term(-still_to_act, likely_gain, likely_gain),
        "drag": Term(still_to_go[:, None], travel.coast_per_s, 0.5),
        "force": Term((middles_s - times[-1])[:, None], 0.0, travel.deceleration / 10),
    }
    widths = [term.columns.shape[1] for term in terms.values()]
    design = np.column_stack([term.columns for term in terms.values()])
    expected = np.concatenate([np.full(term.columns.shape[1], term.expected) for term in terms.values()])
    leeway = np.concatenate([np.full(term.columns.shape[1], term.leeway) for term in terms.values()])
    noise = math.hypot(MODEL_ERROR * braking_speed, abs(spec.per_count[spec.driven[index]]) * spec.rate_hz / 2)
    # The oldest rows answer commands from before the window. Before the trace there were none.
    rows = (middles_s - longest_delay_s >= times[0]) | (len(times) == len(trace))
    rows[-1] = True
    scaled, surprise = design[rows] * leeway / noise, (speeds - design @ expected)[rows] / noise
    shifts = np.linalg.solve(scaled.T @ scaled + np.eye(len(leeway)), scaled.T @ surprise)
    fitted = dict(zip(terms, np.split(expected + leeway * shifts, np.cumsum(widths)[:-1]), strict=True))
    return Momentum(
        position=float(positions[-1] + np.sin(angles[-1]) @ fitted["sway"]),
        reach=float(np.abs(fitted["sway"]).sum()),
        speed=float(fitted["momentum"][0]),
        doubt=noise * float(np.sqrt(np.mean((surprise - scaled @ shifts) ** 2))),
        gain=float(fitted["gain"].sum()),
    )
