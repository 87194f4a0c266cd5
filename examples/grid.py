"""A Gymnasium environment with a Dict observation and a MultiDiscrete action: `servoloop train grid:Grid`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiDiscrete


class Grid(gymnasium.Env):
    """Walk to the goal on a square grid. Each step moves by -1, 0 or 1 along each axis."""

    def __init__(self, size=5):
        self.size = size
        self.observation_space = Dict({"agent": MultiDiscrete([size, size]), "goal": MultiDiscrete([size, size])})
        self.action_space = MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent, self.goal = self.np_random.integers(self.size, size=(2, 2))
        self.steps = 0
        return {"agent": self.agent, "goal": self.goal}, {}

    def step(self, action):
        self.agent = np.clip(self.agent + action, 0, self.size - 1)
        self.steps += 1
        arrived = bool((self.agent == self.goal).all())
        out_of_time = self.steps >= 4 * self.size
        return {"agent": self.agent, "goal": self.goal}, -1.0, arrived, out_of_time, {"is_success": arrived}
