"""Simulation. Importing this package registers each bundled robot with Gymnasium as `servoloop/NAME-v0`."""

import gymnasium
import mujoco

from servoloop.robots import BUNDLED

for _name in BUNDLED:
    gymnasium.register(f"servoloop/{_name}-v0", entry_point="servoloop.sim.gym_view:RobotEnv", kwargs={"robot": _name})

# MuJoCo would write its warnings to the console and to a file in the working folder. The ones that matter, such as
# a diverging state, are read from its counters and raised.
_log = mujoco.MjLogConfig.get()
_log.logto_console = _log.logto_file = False
_log.set()
