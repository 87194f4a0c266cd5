"""What an actor says about its action. A `raw` action is an index, or the Gaussian's variable before the squash.

Noise is drawn apart, and on the CPU, so that the rest can be captured and a seed means the same on every device.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

LOG_ROOT_TAU = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Gaussian:
    centre: Tensor
    log_spread: Tensor

    @property
    def device(self) -> torch.device:
        return self.centre.device

    @staticmethod
    def noise(*shape: int) -> Tensor:
        return torch.randn(shape)

    def given(self, noise: Tensor) -> Tensor:
        """The raw action, reparameterised: gradients flow through it unless it is detached."""
        return self.centre + self.log_spread.exp() * noise

    def sample(self, *count: int) -> Tensor:
        return self.given(self.noise(*count, *self.centre.shape).to(self.device))

    def log_density(self, raw: Tensor) -> Tensor:
        """Of the raw action. The squash adds a term with no parameter in it, so scores and ratios are the same."""
        terms = 0.5 * ((raw - self.centre) * (-self.log_spread).exp()).square() + self.log_spread
        return -terms.sum(-1) - raw.shape[-1] * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return (self.log_spread + (0.5 + LOG_ROOT_TAU)).sum(-1).expand(self.centre.shape[:-1])

    def squashed(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """A reparameterised action within ±1, and its own log density."""
        raw = self.given(noise)
        # log(1 − tanh²u) = 2·(log 2 − |u| − log(1 + exp(−2|u|))), which stays finite where tanh saturates.
        size = raw.abs()
        terms = 2 * (size + (1 + (-2 * size).exp()).log()) - self.log_spread - 0.5 * noise.square()
        return torch.tanh(raw), terms.sum(-1) - raw.shape[-1] * (math.log(4) + LOG_ROOT_TAU)

    def action(self, raw: Tensor) -> Tensor:
        """What the environment is given."""
        return torch.tanh(raw)

    def encode(self, raw: Tensor) -> Tensor:
        """What a Q critic is given."""
        return torch.tanh(raw)


@dataclass(frozen=True)
class Categorical:
    log_chances: Tensor

    @property
    def device(self) -> torch.device:
        return self.log_chances.device

    @staticmethod
    def noise(*shape: int) -> Tensor:
        """Gumbel's, with which the largest sum is a fair draw."""
        return -torch.empty(shape).exponential_().log()

    def given(self, noise: Tensor) -> Tensor:
        return (self.log_chances + noise).argmax(-1)

    def sample(self, *count: int) -> Tensor:
        return self.given(self.noise(*count, *self.log_chances.shape).to(self.device))

    def log_density(self, raw: Tensor) -> Tensor:
        return (self.log_chances * self.encode(raw)).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_chances.exp() * self.log_chances).sum(-1)

    def every_action(self) -> Tensor:
        """[choices, ...]: each index, for every state."""
        *states, choices = self.log_chances.shape
        return torch.arange(choices, device=self.device).expand(*states, -1).movedim(-1, 0)

    def action(self, raw: Tensor) -> Tensor:
        return raw

    def encode(self, raw: Tensor) -> Tensor:
        return (raw.unsqueeze(-1) == torch.arange(self.log_chances.shape[-1], device=raw.device)).float()


Distribution = Gaussian | Categorical
