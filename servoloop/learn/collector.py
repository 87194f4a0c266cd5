"""Collector: steps a learner's environments, and keeps count."""

from collections import deque

import numpy as np

from servoloop.core.arrays import Array, State
from servoloop.core.target import Target
from servoloop.sim.absent import AbsentBatch
from servoloop.sim.envs import BatchEnv, Step
from servoloop.sim.evaluation import checked_step, make_batch

KEPT_OBSERVATIONS = 512
KEEP_EVERY = 7


class Collector:
    def __init__(self, target: Target, envs: int, seed: int, simulates: bool = True) -> None:
        self.target, self.simulates = target, simulates
        absent = None if simulates or not target.robot else AbsentBatch(target.robot)
        self._env: BatchEnv = absent or make_batch(target, envs, seed, practice=True)
        self.meaning = self._env.meaning
        self.steps = 0
        self.returns: deque[float] = deque(maxlen=32)
        self.seen: Array = np.resize(self._env.obs, (KEPT_OBSERVATIONS, self._env.obs.shape[1]))
        """Some real observations, on which exports are verified."""
        self.ages = np.zeros(envs, dtype=np.int64)
        self._running = np.zeros(envs)

    @property
    def obs(self) -> Array:
        return self._env.obs

    def retarget(self, target: Target, seed: int) -> None:
        """Go on in fresh environments of a target that has the same meaning."""
        self.target, self._env = target, make_batch(target, len(self._running), seed, practice=True)
        self._running[...] = self.ages[...] = 0

    def restart(self) -> None:
        """Begin a new episode in every environment."""
        self._env.restart(np.ones(len(self.ages), dtype=bool))
        self._running[...] = self.ages[...] = 0

    def step(self, actions: Array) -> Step:
        """`actions` are a learner's: within ±1, or indices from 0."""
        step = checked_step(self._env, self.meaning.from_unit(actions))
        envs = len(actions)
        kept, rest = divmod(self.steps // envs, KEEP_EVERY)
        if not rest:
            self.seen[kept % KEPT_OBSERVATIONS] = step.next_obs[kept % envs]
        self.steps += envs
        self._running += step.reward
        self.returns.extend(self._running[step.ended].tolist())
        self.ages += 1
        self._running[step.ended] = self.ages[step.ended] = 0
        return step

    def state(self) -> State:
        counts = {"steps": self.steps, "returns": list(self.returns), "running": self._running, "seen": self.seen}
        return {"env": self._env.state(), "ages": self.ages, **counts}

    def restore(self, state: State) -> None:
        self._env.restore(state["env"])
        self.steps = state["steps"]
        self.returns = deque(state["returns"], self.returns.maxlen)
        self._running[...], self.seen[...], self.ages[...] = state["running"], state["seen"], state["ages"]
