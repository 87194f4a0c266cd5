"""The BatchEnv of a robot that learns with no model: it has a meaning, and refuses to be stepped."""

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.sim.envs import Step


class AbsentBatch:
    judges_success = True

    def __init__(self, robot: Robot) -> None:
        self.meaning = robot.meaning()
        self.obs: Array = np.array(self.meaning.probe, dtype=np.float32)

    def step(self, actions: Array) -> Step:
        raise InputError("this run learned from scratch with no simulator, so it can go on only with sac on the robot.")

    def restart(self, which: Mask) -> None:
        pass

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        pass
