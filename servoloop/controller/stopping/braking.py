"""Plans each tick of a sudden stop, so that no joint strikes a stop once it is let go. It needs no task or policy."""

import math
from dataclasses import dataclass

import numpy as np

from servoloop.controller.stopping.momentum import estimate_momentum
from servoloop.controller.trace import Trace
from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.core.spec import RobotSpec

LONGEST_BRAKE_S = (0.5, 2.0)
BRAKED_SHARE = 0.1
"""Of full drive. A joint that needs less braking than this is as good as stopped."""
URGENT_SHARE = 0.6
"""A joint with stops that needs more than this would strike one."""
PENDING = 0.6
"""The share of the last command that is taken to be still on its way, where the rig's delay has not been fitted."""
TICK_SHARE = 0.8
"""One tick takes away at most this share of the unwanted speed, which leaves room for an error in the fitted gain."""
DOUBTS = 2.0
CLEARANCE_SHARE = 0.25
"""Of the travel margin: the room that a coasting joint must leave at a stop."""


@dataclass(frozen=True)
class Braking:
    """What one drive needs."""

    command: float
    is_done: bool
    would_strike: bool
    """If it were let go now."""


def plan_braking(spec: RobotSpec, history: History, trace: Trace) -> tuple[Array, bool, bool]:
    """The [1, actuators] commands; whether every joint is done; and whether any would strike. Servos stay put."""
    commands, plans = history.commands[:, -1] * spec.positional, []
    for index, actuator in enumerate(spec.actuators):
        if actuator.sensor and actuator.brake_gain:
            swings = actuator.travel and actuator.travel.sway and len(trace) > 1
            plans.append(_brake_with_load(spec, index, trace) if swings else _brake(spec, index, history))
            commands[0, index] = np.clip(plans[-1].command, actuator.min, actuator.max)
    would_strike = any(each.would_strike for each in plans)
    return commands, all(each.is_done for each in plans) and not would_strike, would_strike


def longest_brake_s(spec: RobotSpec) -> float:
    """The time to halt the slowest joint from the highest speed that its travel limits allow, within bounds."""
    travels = [each.travel for each in spec.actuators if each.travel]
    needed_s = max((math.sqrt((each.stops[1] - each.stops[0]) / each.deceleration) for each in travels), default=0.0)
    return min(max(needed_s, LONGEST_BRAKE_S[0]), LONGEST_BRAKE_S[1])


def _is_too_fast(spec: RobotSpec, index: int, excess_speed: float) -> bool:
    actuator = spec.actuators[index]
    urgent_speed = URGENT_SHARE * max(actuator.max, -actuator.min) / actuator.brake_gain
    return abs(excess_speed) > min(urgent_speed, spec.max_strike(index) / 2)


def _brake(spec: RobotSpec, index: int, history: History) -> Braking:
    """Oppose the speed, but leave enough of it to coast to the middle."""
    actuator = spec.actuators[index]
    assert actuator.sensor
    travel, full = actuator.travel, max(actuator.max, -actuator.min)
    position, speed = float(history.value(actuator.sensor)[0]), float(history.speed(actuator.sensor)[0])
    wanted_speed = travel.coast_per_s * (sum(travel.stops) / 2 - position) if travel else 0.0
    needed, last = actuator.brake_gain * (wanted_speed - speed), float(history.commands[0, -1, index])
    too_fast = travel is not None and _is_too_fast(spec, index, speed - wanted_speed)
    return Braking(
        command=needed + PENDING * (needed - last),
        is_done=max(abs(needed), abs(last)) < BRAKED_SHARE * full,
        would_strike=too_fast,
    )


def _brake_with_load(spec: RobotSpec, index: int, trace: Trace) -> Braking:
    """A load swings on for seconds, and throws the joint so fast that any touch of a stop is a hard one."""
    actuator, momentum = spec.actuators[index], estimate_momentum(spec, index, trace)
    assert actuator.travel
    travel, full = actuator.travel, max(actuator.max, -actuator.min)
    middle, half_span = sum(travel.stops) / 2, (travel.stops[1] - travel.stops[0]) / 2
    excess_speed = momentum.speed - travel.coast_per_s * (middle - momentum.position)
    gain = 1 / max(momentum.gain * spec.period_s / TICK_SHARE, 1 / (2 * actuator.brake_gain))

    # It drifts from where it is to the middle, and beyond by what its excess speed carries it.
    room = half_span - momentum.reach - CLEARANCE_SHARE * travel.margin
    too_near = abs(momentum.position - middle) > room
    if travel.coast_per_s:
        too_fast = abs(excess_speed) + DOUBTS * momentum.doubt > travel.coast_per_s * room
    else:
        too_near, too_fast = False, _is_too_fast(spec, index, excess_speed)
    return Braking(
        command=-gain * excess_speed,
        is_done=actuator.brake_gain * abs(excess_speed) < BRAKED_SHARE * full,
        would_strike=too_near or too_fast,
    )
