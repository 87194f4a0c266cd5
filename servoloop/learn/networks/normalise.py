"""Running means and variances, for observations and rewards."""

import math

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.task.mirror import SignedPermutation
from servoloop.learn.saved import Saved

FLICKER_SIZE = 0.04
RARE_SHARE = 0.5
LASTING_SHARE = 0.8
JITTER, JITTER_SHARE = 2e-6, 3e-6
"""A standard deviation within JITTER plus this share of the mean is rounding: some tens of float32's smallest steps."""


def flicker_scale(obs: Array, next_obs: Array) -> Array:
    """A factor for each normalised observation: 1, but small for impacts: mostly zero, brief, and of many sizes.

    At unit variance the spikes of contact forces drown the other inputs, and the critics fit them as noise. So they
    start at FLICKER_SIZE, from which their weights can still grow. An input that lasts keeps its size. So does one with
    a single value besides zero, such as a switch or a part of a one-hot code: it was put there to mean something.
    """
    active = obs != 0
    active_share = active.mean(axis=0)
    still_active_share = (active & (next_obs != 0)).mean(axis=0)
    is_rare = active_share < RARE_SHARE
    is_brief = still_active_share < LASTING_SHARE * active_share
    varies_in_size = obs.max(axis=0, where=active, initial=-np.inf) > obs.min(axis=0, where=active, initial=np.inf)
    return np.where(is_rare & is_brief & varies_in_size, FLICKER_SIZE * np.sqrt(active_share), 1.0)


class RunningMoments:
    def __init__(self, *shape: int) -> None:
        self.count = 0
        self.mean: Array = np.zeros(shape)
        self.variance: Array = np.ones(shape)

    def update(self, batch: Array) -> None:
        """Take in [batch, ...] samples (Chan's pairwise update)."""
        self.count += len(batch)
        share = len(batch) / self.count
        batch_mean = batch.mean(axis=0, dtype=np.float64)
        shift = batch_mean - self.mean
        batch_variance = np.square(batch - batch_mean).mean(axis=0)
        self.variance = (1 - share) * self.variance + share * batch_variance + share * (1 - share) * shift**2
        self.mean = self.mean + share * shift

    def with_mirror_images(self, mirror: SignedPermutation) -> "RunningMoments":
        """The moments of the samples so far together with their mirror images."""
        pooled = RunningMoments()
        mirrored_mean = mirror(self.mean)
        pooled.count = 2 * self.count
        pooled.mean = (self.mean + mirrored_mean) / 2
        pooled.variance = (self.variance + self.variance[mirror.source]) / 2 + ((self.mean - mirrored_mean) / 2) ** 2
        return pooled

    @property
    def root_mean_square(self) -> float:
        """Of samples that are single numbers."""
        return math.sqrt(self.variance + self.mean**2)

    @property
    def scale(self) -> Array:
        """What brings a sample's deviation to about 1, but 0 for an input that has not varied beyond rounding.

        Nothing can have been learned about such an input, so its weights are still random, and it must not reach them.
        It fades in between one and two times the rounding, so that an input at the border does not switch on and off.
        """
        rounding = JITTER + JITTER_SHARE * np.abs(self.mean)
        fade_in = np.clip(np.sqrt(self.variance) / rounding - 1, 0.0, 1.0)
        padding = np.clip(self.variance, JITTER**2, 1e-8)  # Never so much as to drown a small input.
        return np.asarray(fade_in / np.sqrt(self.variance + padding))

    def packed(self) -> Array:
        """The count, the means and the variances, in one vector."""
        return np.concatenate([[self.count], np.ravel(self.mean), np.ravel(self.variance)])

    def unpack(self, packed: Array) -> None:
        self.count = int(packed[0])
        self.mean, self.variance = (np.reshape(half, np.shape(self.mean)) for half in np.split(packed[1:], 2))

    def state(self) -> State:
        return {"packed": self.packed()}

    def restore(self, state: State) -> None:
        self.unpack(state["packed"])


class ReturnScale(Saved):
    """Scales rewards so that their discounted sum has about unit variance."""

    saved = ("moments", "running")

    def __init__(self, envs: int, gamma: float) -> None:
        self._gamma = gamma
        self.moments = RunningMoments()
        self.running = np.zeros(envs)

    def update(self, rewards: Array, ended: Mask) -> None:
        self.running = self._gamma * self.running + rewards
        self.moments.update(self.running)
        self.running[ended] = 0.0

    @property
    def scale(self) -> float:
        """Returns that hardly vary, as at the very start, are scaled by a tenth of their size instead."""
        std = float(self.moments.variance) ** 0.5
        size = max(std, 0.1 * abs(float(self.moments.mean)))
        return 1 / size if size else 1.0
