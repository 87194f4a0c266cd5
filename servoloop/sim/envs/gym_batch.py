"""Gymnasium environments as a BatchEnv."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.errors import Fault, InputError, ServoloopError, describe
from servoloop.core.target import Target
from servoloop.sim.envs.batch_env import StepResult, no_privileged
from servoloop.sim.envs.gym_making import Env, OwnReturn, explain, make_env
from servoloop.sim.envs.gym_spaces import describe_spaces, env_signature
from servoloop.system.notices import warn


class GymBatch:
    """An episode succeeds if its last `info["is_success"]` is true or, without that, if it earns the environment's
    `reward_threshold`, in the rewards that it pays under its wrappers.

    The state of an environment is the seed of its episode and the actions since. Replaying them restores any
    environment that is deterministic given its seed, with no pickle and no knowledge of its insides.
    """

    def __init__(self, target: Target, size: int, seed: int, render_mode: str | None = None) -> None:
        self._name = name = target.name.name
        self.envs = [make_env(target, render_mode) for _ in range(size)]
        self.close = weakref.finalize(self, _close_all, self.envs, name)
        """It also runs once the batch is dropped, since an environment may hold a process or a connection."""
        if len({id(env.unwrapped) for env in self.envs}) < size:
            raise InputError(f"{name} returns the same environment each time. It must make a new one at each call.")
        first = self.envs[0]
        self._observed, self._acted = describe_spaces(name, first)
        self.signature = env_signature(_own_name(target, first), first, self._observed, self._acted)
        spec = first.unwrapped.spec
        threshold = spec.reward_threshold if spec else None
        self.judges_success = threshold is not None
        """It also becomes true once an `info` has held `is_success`."""
        self._has_warned = False
        self._threshold = threshold
        self._own_returns = [OwnReturn.placed_in(env) for env in self.envs] if self.judges_success else []
        self._dtype = np.result_type(*(leaf.dtype for leaf in self._acted.leaves))
        self._rng = np.random.default_rng(seed)
        self._seeds = self._rng.integers(2**31, size=size)
        self._taken: list[list[Array]] = [[] for _ in range(size)]
        try:
            self.obs: Array = self._flattened([self._reset_one(index) for index in range(size)])
        except Fault as fault:
            raise InputError(str(fault)) from fault.__cause__
        self.privileged = no_privileged(size)

    def step(self, actions: Array) -> StepResult:
        results = [self._step_one(index, action) for index, action in enumerate(actions.astype(self._dtype))]
        obs, rewards, terminations, truncations, successes = zip(*results, strict=True)
        terminated = np.array(terminations, dtype=bool)
        truncated = np.array(truncations, dtype=bool) & ~terminated
        step = StepResult(self._flattened(obs), np.array(rewards), terminated, truncated, np.array(successes))
        self.obs = step.next_obs
        self.restart(step.ended)
        return step

    def restart(self, which: Mask) -> None:
        self.obs = self.obs.copy()
        indices = np.flatnonzero(which).tolist()
        for index in indices:
            self._seeds[index] = self._rng.integers(2**31)
        if indices:
            self.obs[indices] = self._flattened([self._reset_one(index) for index in indices])

    def state(self) -> State:
        taken = {str(index): np.array(actions, dtype=self._dtype) for index, actions in enumerate(self._taken)}
        return {"rng": self._rng.bit_generator.state, "seeds": self._seeds, "taken": taken}

    def restore(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._seeds[...] = state["seeds"]
        self.obs = self._flattened([self._replay(index, state["taken"][str(index)]) for index in range(len(self.envs))])

    def _replay(self, index: int, actions: Array) -> Any:
        obs = self._reset_one(index)
        for action in np.asarray(actions):
            obs, _, terminated, truncated, _ = self._step_one(index, action)
            if terminated or truncated:  # Only an environment that ignores its seed ends early.
                return self._reset_one(index)
        return obs

    def _reset_one(self, index: int) -> Any:
        self._taken[index] = []
        try:
            obs, _ = self.envs[index].reset(seed=int(self._seeds[index]))
        except ServoloopError:
            raise
        except Exception as error:
            raise Fault(f"{self._name} failed in `obs, info = reset(seed=...)`: {explain(error)}") from error
        return obs

    def _step_one(self, index: int, action: Array) -> tuple[Any, float, bool, bool, bool]:
        """The observation, the reward, and whether the episode has terminated, been truncated and succeeded."""
        self._taken[index].append(action)
        try:
            obs, reward, terminated, truncated, info = self.envs[index].step(self._acted.unflatten_action(action))
            reward, terminated, truncated = float(reward), bool(terminated), bool(truncated)
            verdict = info.get("is_success") if info else None
        except ServoloopError:
            raise
        except Exception as error:
            call = "obs, reward, terminated, truncated, info = step(action)"
            raise Fault(f"{self._name} failed in `{call}`: {explain(error)}") from error
        if verdict is None or not self._is_true_or_false(verdict):
            verdict = self._threshold is not None and self._own_returns[index].total >= self._threshold
        else:
            self.judges_success = True
        return obs, reward, terminated, truncated, bool((terminated or truncated) and verdict)

    def _is_true_or_false(self, verdict: Any) -> bool:
        is_either = np.size(verdict) == 1 and verdict in (False, True)
        if not (is_either or self._has_warned):
            self._has_warned = True
            warn(f'{self._name} gives an info["is_success"] that is neither true nor false, so it is passed over.')
        return is_either

    def _flattened(self, observations: Sequence[Any]) -> Array:
        try:
            return self._observed.flatten(observations)
        except (LookupError, TypeError, ValueError) as error:
            raise Fault(f"{self._name} gave an observation that does not fit its space: {describe(error)}") from error


def _close_all(envs: list[Env], name: str) -> None:
    for env in envs:
        try:
            env.close()
        except Exception as error:
            warn(f"{name} failed in `close()`: {explain(error)}")


def _own_name(target: Target, env: Env) -> str:
    """Its id, or else its class. It says nothing of the function that made it, so a policy fits any that makes one."""
    spec, given = env.unwrapped.spec, target.name.name.rpartition(":")[2]
    if spec is None:
        return type(env.unwrapped).__name__
    return given if spec.id.rpartition("-v")[0] == given else spec.id  # An id may be given without its version.
