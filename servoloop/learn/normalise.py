"""Running means and variances, for observations and rewards."""

import numpy as np

from servoloop.core.arrays import Array, State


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

    @property
    def scale(self) -> Array:
        """What brings a sample's deviation to about 1."""
        return np.asarray(1 / np.sqrt(self.variance + 1e-8))

    def state(self) -> State:
        return {"count": self.count, "mean": np.asarray(self.mean), "variance": np.asarray(self.variance)}

    def restore(self, state: State) -> None:
        self.count, self.mean, self.variance = state["count"], np.asarray(state["mean"]), np.asarray(state["variance"])
