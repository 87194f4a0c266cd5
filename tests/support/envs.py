"""Tiny Gymnasium environments with known answers, found as `tests.support.envs:NAME-v0`."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

PREFIX = "tests.support.envs:"
NESTED = Dict(
    {
        "grid": Box(-1, 1, (2, 3)),
        "hand": Tuple([Discrete(4, start=2), Dict({"keys": MultiBinary(3), "dials": MultiDiscrete([2, 3])})]),
    }
)


class Steady(gymnasium.Env):
    """Pays 1 a step, whatever is done. It observes `centre` plus noise, and never its age."""

    def __init__(self, actions=None, observations=None, dies_at=None, nan_at=None, centre=0.0):
        self.action_space = Box(-1, 1, (1,)) if actions is None else actions
        self.observation_space = observations or Box(-np.inf, np.inf, (2,))
        self.dies_at, self.nan_at, self.centre, self.lifetime = dies_at, nan_at, centre, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.age, self.lifetime = self.age + 1, self.lifetime + 1
        return self.observe(), np.nan if self.lifetime == self.nan_at else 1.0, self.age == self.dies_at, False, {}

    def observe(self):
        return (self.centre + self.np_random.standard_normal(2)).astype(np.float32)


class Sampled(Steady):
    """It observes anything in its space."""

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Counting(Steady):
    def observe(self):
        return np.full(2, self.age, dtype=np.float32)


class Aim(Steady):
    """The best action is ±0.7, with the sign of the first observation."""

    def observe(self):
        self.seen = super().observe()
        self.seen[0] = np.sign(self.seen[0])
        return self.seen

    def step(self, action):
        reward = -(float(action[0] - 0.7 * self.seen[0]) ** 2)
        return self.observe(), reward, False, False, {}


class Touching(Steady):
    def observe(self):
        self.flag = self.flag if self.age else self.np_random.random() < 1 / 8
        impact, cue = self.np_random.random(2) < 0.1
        return np.float32([self.np_random.standard_normal(), impact * self.np_random.uniform(40, 60), self.flag, cue])


for name, kind, limit, options in [
    ("TimesOut", Steady, 1, {}),
    ("Dies", Steady, 5, {"dies_at": 1}),
    ("Poisoned", Steady, 5, {"nan_at": 300}),
    ("Lopsided", Steady, 5, {"actions": Box(np.float32([0, -0.4]), np.float32([3, 0.4])), "centre": 50.0}),
    ("Unbounded", Steady, 5, {"actions": Box(-np.inf, np.inf, (1,))}),
    ("Dials", Steady, 5, {"actions": MultiDiscrete([3, 2])}),
    ("Aim", Aim, 5, {}),
    ("Touching", Touching, 20, {"observations": Box(-np.inf, np.inf, (4,))}),
    ("CountingLong", Counting, 40, {}),
    ("Counting", Counting, 3, {}),
]:
    gymnasium.register(f"{name}-v0", kind, max_episode_steps=limit, kwargs=options)
