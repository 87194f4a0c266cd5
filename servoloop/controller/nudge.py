"""A gentle test of a drive's wiring. With a reversed motor the Guard's braking would be a drive, and with a dead
encoder it would never come, so both must be found before a policy acts."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.guard import FROZEN_COUNTS
from servoloop.core.plant import PlantFault
from servoloop.core.spec import RobotSpec
from servoloop.core.stepper import Stepper

DRIVE_SHARES = (0.3, 0.6, 1.0)
"""A stiff joint needs more than the first. Each further push is shorter, so that a blind one goes no further."""
LONGEST_S = 0.3
MARGIN_SHARE = 0.08
"""The joint has clearly moved once it has gone this share of its travel margin."""


class Held(Exception):
    """The joint did not clearly move, and a hand may be why."""


def nudge(spec: RobotSpec, index: int, stepper: Stepper, may_be_held: bool = False) -> Iterator[Array]:
    """Yields the action for each tick, and looks at the stepper's history after it."""
    actuator = spec.actuators[index]
    assert actuator.travel
    yield np.zeros_like(stepper.applied)
    way = 1.0 if stepper.guard.motion(stepper.history)[0][0, index] < sum(actuator.travel.stops) / 2 else -1.0
    for share in DRIVE_SHARES:
        if (yield from _push(spec, index, stepper, way * share, may_be_held)):
            return
        way = -way
    raise _unmoved(actuator.name)


def _push(
    spec: RobotSpec, index: int, stepper: Stepper, share: float, may_be_held: bool
) -> Generator[Array, None, bool]:
    """Drive one way, and if that tells nothing, the other. Returns whether the joint followed its command."""
    actuator, action, way = spec.actuators[index], np.zeros_like(stepper.applied), math.copysign(1, share)
    assert actuator.travel and actuator.sensor
    sensor, far = actuator.sensor, MARGIN_SHARE * actuator.travel.margin
    least = FROZEN_COUNTS * abs(spec.per_count[spec.driven[index]])
    # Long enough, too, for the weakest rig to go twice as far as shows.
    seconds = max(
        LONGEST_S * math.sqrt(DRIVE_SHARES[0] / abs(share)),
        2 * math.sqrt(least / (abs(share) * actuator.travel.deceleration)),
    )

    def state() -> Array:
        """The steady position and speed, and the raw reading."""
        position, speed = stepper.guard.motion(stepper.history)
        return np.array([position[0, index], speed[0, index], stepper.history.value(sensor)[0]])

    start, ticks = state(), 0
    action[0, index] = abs(share) * (actuator.max if way > 0 else actuator.min)
    while ticks < seconds * spec.rate_hz and np.abs(state() - start)[[0, 2]].min() < far:
        yield action
        ticks += 1
    out, turned = way * (state() - start), state()
    if out[0] > 0 and abs(out[2]) > least:
        return True
    # The same drive the other way takes back the speed. It also tells a wiring fault from gravity.
    for _ in range(ticks):
        yield -action
    back = way * (state() - turned)
    still, fell_back = max(abs(out[2]), abs(back[2])) <= least, out[0] <= -far and abs(out[2]) > least
    if fell_back and out[1] < back[1]:
        raise PlantFault(f'reversed motor: "{actuator.name}" moves against its command. Run `calibrate`')
    if may_be_held:
        raise Held(actuator.name)
    if still and actuator.travel.sway:  # A joint that carries a swinging load is light and level, and never stiff.
        raise _unmoved(actuator.name)
    # Either gravity outweighs the drive, or the joint is free only the other way.
    return bool(fell_back or (abs(out[2]) <= least < abs(back[2]) and back[0] < 0))


def _unmoved(name: str) -> PlantFault:
    return PlantFault(f'stall: "{name}" does not follow a nudge. It is jammed or reversed, or its encoder is dead')
