"""The memory that a3c's processes share."""

import torch
from torch import Tensor

from servoloop.learn.on_policy import OnPolicy


class SharedParameters:
    """A file, mapped by every process, that holds the weights, Adam's moments, the normaliser and the step counts."""

    def __init__(self, learner: OnPolicy, workers: int, path: str) -> None:
        self._learner = learner
        self.weights = [each.data for optimiser in learner.optimisers.values() for each in optimiser.parameters]
        self._moments = [each for optimiser in learner.optimisers.values() for each in optimiser.state().values()]
        self._scales = learner.obs_moments, learner.return_scale.moments
        sizes = [each.numel() for each in self.weights + self._moments]
        wide = [workers, *(1 + 2 * each.mean.size for each in self._scales)]
        memory = torch.from_file(path, shared=True, size=2 * sum(wide) + sum(sizes))
        self.steps, *self._shared_scales = torch.split(memory[: 2 * sum(wide)].view(torch.float64), wide)
        pieces = zip(torch.split(memory[2 * sum(wide) :], sizes), self.weights + self._moments, strict=True)
        self._shared: list[Tensor] = [piece.view_as(own) for piece, own in pieces]

    def publish(self) -> None:
        for shared, own in zip(self._shared, self.weights + self._moments, strict=True):
            shared.copy_(own)
        self.push_scales()

    def redirect_optimisers(self) -> None:
        """Make the learner's optimisers work on the shared weights and moments instead of its own."""
        weights, moments = iter(self._shared), iter(self._shared[len(self.weights) :])
        for optimiser in self._learner.optimisers.values():
            optimiser.redirect(
                [next(weights) for _ in optimiser.parameters], [next(moments) for _ in optimiser.state()]
            )

    def pull(self, with_moments: bool = False) -> None:
        wanted = self.weights + self._moments if with_moments else self.weights
        for own, shared in zip(wanted, self._shared, strict=False):
            own.copy_(shared)
        self.pull_scales()
        if self._learner.obs_moments.count:
            self._learner.actor.track(self._learner.obs_moments)

    def push_scales(self) -> None:
        for own, shared in zip(self._scales, self._shared_scales, strict=True):
            shared.copy_(torch.from_numpy(own.packed()))

    def pull_scales(self) -> None:
        for own, shared in zip(self._scales, self._shared_scales, strict=True):
            own.unpack(shared.numpy().copy())
