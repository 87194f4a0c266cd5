"""Explained variance: 1 − Var(G − V) / Var(G), over the steps of the newest whole episodes.

G is the discounted return that really followed, and only a time limit bootstraps it. The critic's own target would not
do: a one-step target or a λ-return is mostly made of V, so that even a wrong V explains it, and it differs from one
estimator to the next.
"""

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.learn.estimators import discounted_sums
from servoloop.learn.saved import Saved

EPISODES = 32
WINDOW = 2_048
"""Of each environment, only so many of the newest steps are looked at."""


def newest_returns(rewards: Array, ended: Mask, gamma: float) -> Array:
    """[time, stream]: G at each step of the last EPISODES episodes to have ended, and NaN at every other step.

    At a time limit, `rewards` already holds the discounted value of the next state too.
    """
    returns = np.full(rewards.shape, np.nan)
    end_times, _ = ended.nonzero()
    if not len(end_times):
        return returns
    never = len(ended)
    own_end = np.where(ended, np.arange(never)[:, None], never)
    episode_end = np.minimum.accumulate(own_end[::-1])[::-1]
    counts = (episode_end >= end_times[-EPISODES:][0]) & (episode_end < never)
    first = counts.any(axis=1).argmax()
    returns[first:] = discounted_sums(rewards[first:], ended[first:], gamma)
    return np.where(counts, returns, np.nan)


def explained_variance(returns: Array, values: Array) -> float | None:
    """Steps at which either is NaN are left out. None if the returns do not vary."""
    known = ~np.isnan(returns + values)
    if not (known.any() and np.ptp(returns[known])):
        return None
    return float(1 - np.var((returns - values)[known]) / np.var(returns[known]))


class Predictions(Saved):
    """What V said of the newest steps before it learned from them, with the rewards that followed."""

    saved = ("ring", "added")

    def __init__(self, streams: int, gamma: float) -> None:
        self._gamma = gamma
        self.ring = np.zeros((WINDOW, streams, 4), np.float32)
        """The last axis holds the value, the reward, whether the episode ended, and whether the step counts."""
        self.added = 0

    def add(self, values: Array, rewards: Array, ended: Mask, alive: Mask) -> None:
        """Each is [time, stream], in the task's units, with `rewards` as `newest_returns` takes them."""
        steps = np.stack([values, rewards, ended & alive, alive], axis=-1)[-WINDOW:]
        self.ring[(self.added + np.arange(len(steps))) % WINDOW] = steps
        self.added += len(steps)

    def add_one(self, value: float, reward: float, ended: bool) -> None:
        """`add`, for one step of a single stream, at a tenth of the cost."""
        self.ring[self.added % WINDOW, 0] = value, reward, ended, True
        self.added += 1

    def explained_variance(self) -> float | None:
        oldest_first = self.ring[np.arange(max(0, self.added - WINDOW), self.added) % WINDOW]
        values, rewards, ended, alive = np.moveaxis(oldest_first, -1, 0)
        return explained_variance(newest_returns(rewards, ended > 0, self._gamma), np.where(alive, values, np.nan))
