"""How a swinging load, such as a pendulum, throws about the joint that carries it."""

from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.history import History
from servoloop.core.spec import RobotSpec


class JointMotion(NamedTuple):
    """Each is [batch, joint]."""

    position: Array
    speed: Array


class Sway:
    """A load throws the joint that carries it about by −amount · sin(the load's angle), as `travel.sway` says."""

    def __init__(self, spec: RobotSpec) -> None:
        self._joints = np.array(spec.driven)
        self.amounts = np.zeros((len(spec.sensors), len(spec.actuators)))
        """[sensors, actuators]: zero wherever the sensor is not on a load of that actuator's joint."""
        for index, actuator in enumerate(spec.actuators):
            for load, amount in actuator.travel.sway.items() if actuator.travel else ():
                self.amounts[spec.sensor_names.index(load), index] = amount

    def steady_motion(self, history: History, actuators: Array) -> JointMotion:
        """How the joints of the actuators at those indices move, less their sway. With no load, that is as read."""
        last_two = history.values[:, -2:]
        steady = last_two.take(self._joints, axis=2) + np.sin(last_two) @ self.amounts
        steady = steady.take(actuators, axis=2)
        before, now = steady[:, 0], steady[:, 1]
        elapsed_s = history.times[:, -1:] - history.times[:, -2:-1]
        return JointMotion(position=now, speed=(now - before) / elapsed_s)
