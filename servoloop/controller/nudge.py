"""A gentle test of a drive's wiring. With a reversed motor the Guard's braking would be a drive, and with a dead
encoder it would never come, so both must be found before a policy acts."""

from collections.abc import Iterator

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.guard import FROZEN_COUNTS
from servoloop.core.plant import PlantFault
from servoloop.core.spec import RobotSpec
from servoloop.core.stepper import Stepper

DRIVE_SHARE = 0.3
LONGEST_S = 0.3
MARGIN_SHARE = 0.08
"""The joint has clearly moved once it has gone this share of its travel margin."""


class Held(Exception):
    """The joint did not clearly move, and a hand may be why."""


def nudge(spec: RobotSpec, index: int, stepper: Stepper, may_be_held: bool = False) -> Iterator[Array]:
    """Yields the action for each tick, and looks at the stepper's history after it."""
    actuator, action = spec.actuators[index], np.zeros_like(stepper.applied)
    assert actuator.travel and actuator.sensor
    sensor, far = actuator.sensor, MARGIN_SHARE * actuator.travel.margin

    def state() -> Array:
        """The steady position and speed, and the raw reading."""
        position, speed = stepper.guard.motion(stepper.history)
        return np.array([position[0, index], speed[0, index], stepper.history.value(sensor)[0]])

    yield action.copy()
    start, ticks = state(), 0
    way = 1.0 if start[0] < sum(actuator.travel.stops) / 2 else -1.0
    action[0, index] = DRIVE_SHARE * (actuator.max if way > 0 else actuator.min)
    while ticks < LONGEST_S * spec.rate_hz and np.abs(state() - start)[[0, 2]].min() < far:
        yield action
        ticks += 1
    out, turned = way * (state() - start), state()
    least = FROZEN_COUNTS * abs(spec.per_count[spec.driven[index]])
    if out[0] > 0 and abs(out[2]) > least:
        return
    # The same drive the other way takes back the speed. It also tells a wiring fault from gravity.
    for _ in range(ticks):
        yield -action
    back = way * (state() - turned)
    is_reversed = out[0] <= -far and out[1] < back[1]
    still = max(abs(out[2]), abs(back[2])) <= least
    if may_be_held and (still or not is_reversed):
        raise Held(actuator.name)
    if still:
        if actuator.travel.sway:  # Such a joint is light and level. Another may just be stiff.
            raise PlantFault(
                f'stall: "{actuator.name}" does not move when nudged. It is jammed, or its encoder is dead'
            )
    elif is_reversed:
        raise PlantFault(f'reversed motor: "{actuator.name}" moves against its command. Run `calibrate`')
