"""What an actor says about its action. A `raw` action is an index, or the Gaussian's variable before the squash.

Noise is drawn apart, and on the CPU, so that the rest can be captured and a seed means the same on every device.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

LOG_SQRT_2PI = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Gaussian:
    """`mean` is [..., actions], and `log_std` broadcasts to it."""

    mean: Tensor
    log_std: Tensor

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @staticmethod
    def noise(*shape: int) -> Tensor:
        return torch.randn(shape)

    def sample_with(self, noise: Tensor) -> Tensor:
        """The raw action, reparameterised: gradients flow through it unless it is detached."""
        return self.mean + self.log_std.exp() * noise

    def sample(self, *count: int) -> Tensor:
        return self.sample_with(self.noise(*count, *self.mean.shape).to(self.device))

    def log_prob(self, raw: Tensor) -> Tensor:
        """Of the raw action. The squash adds a term with no parameter in it, so scores and ratios are the same."""
        z_score = (raw - self.mean) * (-self.log_std).exp()
        terms = 0.5 * z_score.square() + self.log_std
        return -terms.sum(-1) - raw.shape[-1] * LOG_SQRT_2PI

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + LOG_SQRT_2PI)).sum(-1).expand(self.mean.shape[:-1])

    def squashed_sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised action within ±1, and its own log probability."""
        raw = self.sample_with(noise)
        # log(1 − tanh²u) = 2·(log 2 − |u| − log(1 + exp(−2|u|))), which stays finite where tanh saturates.
        magnitude = raw.abs()
        squash_correction = 2 * (magnitude + (1 + (-2 * magnitude).exp()).log())
        terms = squash_correction - self.log_std - 0.5 * noise.square()
        return torch.tanh(raw), terms.sum(-1) - raw.shape[-1] * (math.log(4) + LOG_SQRT_2PI)

    def action(self, raw: Tensor) -> Tensor:
        """What the environment is given."""
        return torch.tanh(raw)

    def encode(self, raw: Tensor) -> Tensor:
        """What a Q critic is given."""
        return torch.tanh(raw)


@dataclass(frozen=True)
class Categorical:
    """`log_probs` is [..., choices]."""

    log_probs: Tensor

    @property
    def device(self) -> torch.device:
        return self.log_probs.device

    @staticmethod
    def noise(*shape: int) -> Tensor:
        """Gumbel's, with which the largest sum is a fair draw."""
        return -torch.empty(shape).exponential_().log()

    def sample_with(self, noise: Tensor) -> Tensor:
        return (self.log_probs + noise).argmax(-1)

    def sample(self, *count: int) -> Tensor:
        return self.sample_with(self.noise(*count, *self.log_probs.shape).to(self.device))

    def log_prob(self, raw: Tensor) -> Tensor:
        return (self.log_probs * self.encode(raw)).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def every_action(self) -> Tensor:
        """[choices, ...]: each index, for every state."""
        *states, choices = self.log_probs.shape
        return torch.arange(choices, device=self.device).expand(*states, -1).movedim(-1, 0)

    def action(self, raw: Tensor) -> Tensor:
        return raw

    def encode(self, raw: Tensor) -> Tensor:
        return (raw.unsqueeze(-1) == torch.arange(self.log_probs.shape[-1], device=raw.device)).float()


Distribution = Gaussian | Categorical
