"""Simulation. Importing this package registers each bundled robot with Gymnasium as `servoloop/NAME-v0`."""

import gymnasium

from servoloop.robots import BUNDLED

for _name in BUNDLED:
    gymnasium.register(f"servoloop/{_name}-v0", entry_point="servoloop.sim.gym_view:RobotEnv", kwargs={"robot": _name})
