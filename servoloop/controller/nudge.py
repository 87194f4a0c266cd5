"""A gentle test of a drive's wiring. With a reversed motor the Guard's braking would be a drive, and with a dead
encoder it would never come, so both must be found before a policy acts."""

import math
from collections import deque
from collections.abc import Iterator

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.channels import GENTLE_SHARE
from servoloop.core.guard import FROZEN_COUNTS
from servoloop.core.plant import PlantFault
from servoloop.core.spec import RobotSpec
from servoloop.core.stepper import Stepper

LONGEST_S = 0.3
MARGIN_SHARE = 0.08
"""The joint has clearly moved once it has gone this share of its travel margin."""
CALM_S, SETTLING_S = 0.06, 1.0


class Held(Exception):
    """The joint did not clearly move, and a hand may be why."""


def nudge(spec: RobotSpec, index: int, stepper: Stepper, may_be_held: bool = False) -> Iterator[Array]:
    """Yields the action for each tick, and looks at the stepper's history after it."""
    actuator, action = spec.actuators[index], np.zeros_like(stepper.applied)
    assert actuator.travel and actuator.sensor
    travel, sensor, least = actuator.travel, actuator.sensor, FROZEN_COUNTS * abs(spec.per_count[spec.driven[index]])
    far = MARGIN_SHARE * travel.margin
    # By then even the weakest rig shows that it moves. To push on would be to drive blind.
    blind_s = travel.delay_ms / 1000 + 3 * math.sqrt(least / (GENTLE_SHARE * travel.deceleration))

    def state() -> Array:
        """The steady position and speed, and the raw reading."""
        position, speed = stepper.guard.motion(stepper.history)
        return np.array([position[0, index], speed[0, index], stepper.history.value(sensor)[0]])

    def has_gone_far(since: Array) -> bool:
        return bool(np.abs(state() - since)[[0, 2]].min() >= far)

    # A joint that a hand has just let go of falls, and that would pass for the motor's doing.
    recent, calm = deque[float](maxlen=1 + math.ceil(CALM_S * spec.rate_hz)), False
    for _ in range(math.ceil(SETTLING_S * spec.rate_hz)):
        recent.append(state()[0])
        if calm := len(recent) == recent.maxlen and max(recent) - min(recent) <= max(least, far / 4):
            break
        yield action.copy()

    start, ticks = state(), 0
    way = 1.0 if not actuator.min or (actuator.max and start[0] < sum(travel.stops) / 2) else -1.0
    action[0, index] = travel.nudge_share * (actuator.max if way > 0 else actuator.min)
    while ticks * spec.period_s < (LONGEST_S if abs(state() - start)[2] > least else blind_s):
        yield action
        ticks += 1
        if has_gone_far(start):
            break
    out, turned = way * (state() - start), state()
    moved = abs(out[2]) > least
    if moved and out[0] > 0:
        return
    # The same drive the other way takes back the speed. It also tells a wiring fault from other forces.
    for _ in range(ticks):
        yield -action
        if not moved and has_gone_far(turned):
            break
    back, fell_back = way * (state() - turned), moved and out[0] <= -far
    if fell_back and (out[1] < back[1] or (calm and not may_be_held)):
        raise PlantFault(f'reversed motor: "{actuator.name}" moves against its command. Run `calibrate`')
    if may_be_held:
        raise Held(actuator.name)
    free_the_other_way = not moved and abs(back[2]) > least and back[0] < 0
    if not (fell_back or free_the_other_way):
        raise PlantFault(
            f'stall: "{actuator.name}" does not follow a nudge. It is jammed or reversed, or its encoder is dead. If '
            'it is only stiff or heavy, raise its "travel.nudge_share"'
        )
