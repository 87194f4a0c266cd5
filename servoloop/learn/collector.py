"""Steps a learner's environments, and counts their steps and returns."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.target import Target
from servoloop.core.task.mirror import Mirror, SignedPermutation
from servoloop.learn.parallel.subprocess_env import SubprocessEnv
from servoloop.learn.settings import Settings
from servoloop.sim.envs.absent import AbsentBatch
from servoloop.sim.envs.batch_env import BatchEnv, StepResult
from servoloop.sim.envs.gym_batch import GymBatch
from servoloop.sim.evaluation import checked_step, make_batch

KEPT_OBSERVATIONS = 512
KEEP_EVERY = 7


class Collector:
    """Its `obs`, and the `next_obs` of its steps, are [env, n + k]: n observations, then k privileged inputs."""

    def __init__(
        self,
        target: Target,
        settings: Settings,
        seed: int,
        simulates: bool = True,
        in_subprocess: bool = False,
        threads: int = 1,
    ) -> None:
        """With `in_subprocess`, the environments run on a second core, until `close`. `threads` are MuJoCo's."""
        envs = settings.envs
        self.target = target
        self.simulates = simulates
        self._in_subprocess = in_subprocess
        self._threads = threads
        self._env = AbsentBatch(target.robot) if target.robot and not simulates else self._make(envs, seed)
        self.signature = self._env.signature
        task = target.robot.task if target.robot and simulates else None
        self.privileged: dict[str, str] = task.privileged if task and settings.privileged else {}
        """The names and units of the k inputs."""
        self.is_like_the_robot = not (self.privileged or (task and task.has_training_reward))
        """Whether its steps have the inputs and the reward of a real robot's, so that a critic can learn from both."""
        is_twin = target.robot and target.robot.twin  # One real robot's two sides are not alike.
        self.mirror: Mirror | None = task.mirror if task and settings.mirror and not is_twin else None
        self.steps = 0
        self.returns: deque[float] = deque(maxlen=32)
        self.return_sums = np.zeros(3)
        """Over all episodes so far: their count, the sum of their returns, and the sum of those squared."""
        self.seen: Array = np.resize(self._env.obs, (KEPT_OBSERVATIONS, self._env.obs.shape[1]))
        """Some real observations, on which exports are verified."""
        self.ages = np.zeros(envs, dtype=np.int64)
        """How many steps into its episode each environment is."""
        self.earned = np.zeros(envs)
        """The return so far of each environment's episode."""
        self._term_sums: dict[str, float] = {}
        self._term_rounds = 0

    @property
    def obs(self) -> Array:
        return self._joined(self._env.obs, self._env.privileged)

    @property
    def obs_mirror(self) -> SignedPermutation | None:
        """For all of `obs`."""
        if self.mirror and self.privileged:
            return self.mirror.obs.followed_by(self.mirror.privileged)
        return self.mirror.obs if self.mirror else None

    def take_reward_terms(self) -> dict[str, float]:
        """Each term's mean over the steps since the last call."""
        means = {name: total / self._term_rounds for name, total in self._term_sums.items()}
        self._term_sums, self._term_rounds = {}, 0
        return means

    def note_real(self, obs: Array) -> None:
        """With no simulator, exports are verified on the newest of the robot's own [step, n] observations."""
        self.seen[...] = np.concatenate([self.seen, obs])[-KEPT_OBSERVATIONS:]

    def retarget(self, target: Target, seed: int) -> None:
        """Go on in fresh environments of a target that has the same signature."""
        self.close()
        self.target = target
        self._env = self._make(len(self.ages), seed)
        self.earned[...] = self.ages[...] = 0

    def restart(self, which: Mask) -> None:
        """Begin a new episode in these environments. Those that they give up count toward no mean return."""
        if not which.any():
            return
        self._env.restart(which)
        self.earned[which] = self.ages[which] = 0

    def step(self, actions: Array, meanwhile: Callable[[], None] = lambda: None) -> StepResult:
        """`actions` are a learner's: within ±1, or indices from 0. `meanwhile` runs before the step's end is known."""
        if isinstance(self._env, SubprocessEnv):
            step = self._env.step(self.signature.from_unit(actions), meanwhile)
        else:
            meanwhile()
            step = checked_step(self._env, self.signature.from_unit(actions))
        envs = len(actions)
        rounds = self.steps // envs
        if rounds % KEEP_EVERY == 0:
            kept = rounds // KEEP_EVERY
            self.seen[kept % KEPT_OBSERVATIONS] = step.next_obs[kept % envs]
        self.steps += envs
        self.earned += step.reward
        if len(ended := self.earned[step.ended]):
            self.returns.extend(ended.tolist())
            self.return_sums += np.array([len(ended), ended.sum(), ended @ ended])
        self.ages += 1
        self.earned[step.ended] = self.ages[step.ended] = 0
        for name, term in step.reward_terms.items():
            self._term_sums[name] = self._term_sums.get(name, 0.0) + float(term.mean())
        self._term_rounds += 1
        return replace(step, next_obs=self._joined(step.next_obs, step.next_privileged)) if self.privileged else step

    def state(self) -> State:
        counts = {"steps": self.steps, "returns": list(self.returns), "running": self.earned, "seen": self.seen}
        terms = {"term_sums": self._term_sums, "term_rounds": self._term_rounds}
        return {"env": self._env.state(), "ages": self.ages, "return_sums": self.return_sums, **counts, **terms}

    def restore(self, state: State) -> None:
        self._env.restore(state["env"])
        self.steps = state["steps"]
        self.returns = deque(state["returns"], self.returns.maxlen)
        self.return_sums[...] = state.get("return_sums", 0.0)
        self.earned[...] = state["running"]
        self.seen[...] = state["seen"]
        self.ages[...] = state["ages"]
        self._term_sums, self._term_rounds = state.get("term_sums", {}), state.get("term_rounds", 0)

    def close(self) -> None:
        if isinstance(self._env, SubprocessEnv | GymBatch):
            self._env.close()

    def _joined(self, obs: Array, privileged: Array) -> Array:
        return np.concatenate([obs, privileged], axis=1, dtype=np.float32) if self.privileged else obs

    def _make(self, envs: int, seed: int) -> BatchEnv | SubprocessEnv:
        if self._in_subprocess:
            return SubprocessEnv(self.target, envs, seed, self._threads)
        return make_batch(self.target, envs, seed, practice=True, threads=self._threads)
