"""Replay: a ring of single steps, from which n-step rows are put together as they are drawn."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array, Mask, State


class Batch(NamedTuple):
    """The target for Q(obs, action) is reward + discount · V(next_obs)."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    discount: Array

    @classmethod
    def mixed(cls, parts: Sequence["Batch"], batches: int) -> "Batch":
        """The parts together, in such an order that each of so many batches has an equal share of each."""

        def mix(*columns: Array) -> Array:
            shape = columns[0].shape[1:]
            return np.concatenate([each.reshape(batches, -1, *shape) for each in columns], axis=1).reshape(-1, *shape)

        return cls(*map(mix, *parts))


class Replay:
    """Steps of `envs` parallel streams. Memory is taken only as rows are filled."""

    def __init__(self, capacity: int, envs: int, observations: int, actions: int) -> None:
        self._envs = envs
        self._capacity = max(capacity // envs, 2) * envs
        self.added = 0
        self._columns: dict[str, Array] = {
            "obs": np.zeros((self._capacity, observations), np.float32),
            "action": np.zeros((self._capacity, actions), np.float32),
            "reward": np.zeros(self._capacity, np.float32),
            "next_obs": np.zeros((self._capacity, observations), np.float32),
            "terminated": np.zeros(self._capacity, bool),
            "cut": np.zeros(self._capacity, bool),
        }

    def __len__(self) -> int:
        return min(self.added, self._capacity)

    def add(self, obs: Array, action: Array, reward: Array, next_obs: Array, terminated: Mask, cut: Mask) -> None:
        """Add one or more rounds of a step per stream. `cut` marks a step that its stream's next does not follow.

        A stream is also cut wherever a step does not start from the observation that the one before it led to, as
        when its environment was replaced or restarted, or its goal changed.
        """
        rows = (self.added + np.arange(len(obs))) % self._capacity
        values = (obs, action, reward, next_obs, terminated, cut | terminated)
        for column, value in zip(self._columns.values(), values, strict=True):
            column[rows] = value
        earlier = (rows - self._envs) % self._capacity
        jumps = (self._columns["next_obs"][earlier] != self._columns["obs"][rows]).any(axis=1)
        jumps[: max(0, self._envs - self.added, len(obs) + self._envs - self._capacity)] = False  # None before these.
        self._columns["cut"][earlier[jumps]] = True
        self.added += len(obs)

    def clear(self) -> None:
        self.added = 0

    def sample(self, size: int, n: int, gamma: float, rng: np.random.Generator) -> Batch:
        """Each row sums up to `n` rewards, and stops short at a cut or at the newest step."""
        columns = self._columns
        serials = rng.integers(self.added - len(self), self.added, size)[:, None] + self._envs * np.arange(n)
        rows = serials % self._capacity
        stops = columns["cut"][rows] | (serials + self._envs >= self.added)
        stops[:, -1] = True
        extra = stops.argmax(axis=1)
        first, last = rows[:, 0], rows[np.arange(size), extra]
        weights = (gamma ** np.arange(n + 1)).astype(np.float32)
        reward = (columns["reward"][rows] * (np.arange(n) <= extra[:, None])) @ weights[:-1]
        discount = weights[extra + 1] * ~columns["terminated"][last]
        obs, action = columns["obs"].take(first, axis=0), columns["action"].take(first, axis=0)
        return Batch(obs, action, reward, columns["next_obs"].take(last, axis=0), discount)

    def state(self) -> State:
        return {"added": self.added, **{name: column[: len(self)] for name, column in self._columns.items()}}

    def restore(self, state: State) -> None:
        self.added = state["added"]
        for name, column in self._columns.items():
            column[: len(self)] = state[name]
