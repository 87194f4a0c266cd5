"""A ring of single steps, from which n-step rows are put together as they are drawn."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.task.mirror import SignedPermutation


class Batch(NamedTuple):
    """The target for Q(obs, action) is reward + discount · V(next_obs). Each is [row, ...]."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    discount: Array

    def split(self, size: int) -> Iterator["Batch"]:
        """Into batches of so many rows."""
        for first in range(0, len(self.obs), size):
            yield Batch(*(column[first : first + size] for column in self))

    def mirror_half(self, obs_mirror: SignedPermutation, action_mirror: SignedPermutation) -> None:
        """Replace every other row by its mirror image. The rows were drawn at random, so that is a random half."""
        for column, mirror in ((self.obs, obs_mirror), (self.action, action_mirror), (self.next_obs, obs_mirror)):
            column[1::2] = mirror(column[1::2])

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
        without_predecessor = max(0, self._envs - self.added, len(obs) + self._envs - self._capacity)
        jumps[:without_predecessor] = False
        self._columns["cut"][earlier[jumps]] = True
        self.added += len(obs)

    def clear(self) -> None:
        self.added = 0

    def steps(self, serials: Array) -> tuple[Array, Array, Array]:
        """The obs, action and next_obs of some steps. A step's serial counts the steps added before it."""
        rows = serials % self._capacity
        return self._columns["obs"][rows], self._columns["action"][rows], self._columns["next_obs"][rows]

    def newest(self, rounds: int, streams: int) -> tuple[Array, Array, Mask, Mask]:
        """The serial, reward, terminated and cut of the first streams' newest steps. Each is [time, stream]."""
        count = min(rounds, len(self) // self._envs) * self._envs
        serials = np.arange(self.added - count, self.added).reshape(-1, self._envs)[:, :streams]
        rows = serials % self._capacity
        return serials, self._columns["reward"][rows], self._columns["terminated"][rows], self._columns["cut"][rows]

    def sample(self, size: int, n: int, gamma: float, rng: np.random.Generator) -> Batch:
        """Each row sums up to `n` rewards, and stops short at a cut or at the newest step."""
        columns = self._columns
        # A stream's next step comes `envs` serials later.
        starts = rng.integers(self.added - len(self), self.added, size)
        serials = starts[:, None] + self._envs * np.arange(n)  # [size, n]
        rows = serials % self._capacity
        is_newest = serials + self._envs >= self.added
        stops = columns["cut"][rows] | is_newest
        stops[:, -1] = True
        last_offset = stops.argmax(axis=1)
        first = rows[:, 0]
        last = rows[np.arange(size), last_offset]

        powers = (gamma ** np.arange(n + 1)).astype(np.float32)
        is_summed = np.arange(n) <= last_offset[:, None]
        return Batch(
            obs=columns["obs"].take(first, axis=0),
            action=columns["action"].take(first, axis=0),
            reward=np.where(is_summed, columns["reward"][rows], 0) @ powers[:-1],
            next_obs=columns["next_obs"].take(last, axis=0),
            discount=np.where(columns["terminated"][last], 0, powers[last_offset + 1]),
        )

    def state(self) -> State:
        return {"added": self.added, **{name: column[: len(self)] for name, column in self._columns.items()}}

    def restore(self, state: State) -> None:
        self.added = state["added"]
        for name, column in self._columns.items():
            column[: len(self)] = state[name]
