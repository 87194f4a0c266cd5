"""What an actor says about its action. A `raw` action is an index, or the Gaussian's variable before the squash."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

LOG_ROOT_TAU = 0.5 * math.log(math.tau)


@dataclass(frozen=True)
class Gaussian:
    centre: Tensor
    log_spread: Tensor

    def sample(self, *count: int) -> Tensor:
        """Reparameterised: gradients flow through it unless it is detached."""
        return torch.addcmul(self.centre, self.log_spread.exp(), torch.randn(*count, *self.centre.shape))

    def log_density(self, raw: Tensor) -> Tensor:
        """Of the raw action. The squash adds a term with no parameter in it, so scores and ratios are the same."""
        terms = 0.5 * ((raw - self.centre) * (-self.log_spread).exp()).square() + self.log_spread
        return -terms.sum(-1) - raw.shape[-1] * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return (self.log_spread + (0.5 + LOG_ROOT_TAU)).sum(-1).expand(self.centre.shape[:-1])

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """A reparameterised action within ±1, and its own log density."""
        noise = torch.randn_like(self.centre)
        raw = torch.addcmul(self.centre, self.log_spread.exp(), noise)
        # log(1 − tanh²u) = 2·(log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
        terms = 2 * (raw + functional.softplus(-2 * raw)) - self.log_spread - 0.5 * noise.square()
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

    def sample(self, *count: int) -> Tensor:
        """By the Gumbel-max trick."""
        return (self.log_chances - torch.empty(*count, *self.log_chances.shape).exponential_().log()).argmax(-1)

    def log_density(self, raw: Tensor) -> Tensor:
        return self.log_chances.expand(*raw.shape, -1).gather(-1, raw[..., None])[..., 0]

    def entropy(self) -> Tensor:
        return -(self.log_chances.exp() * self.log_chances).sum(-1)

    def every_action(self) -> Tensor:
        """[choices, ...]: each index, for every state."""
        *states, choices = self.log_chances.shape
        return torch.arange(choices).expand(*states, -1).movedim(-1, 0)

    def action(self, raw: Tensor) -> Tensor:
        return raw

    def encode(self, raw: Tensor) -> Tensor:
        return functional.one_hot(raw, self.log_chances.shape[-1]).float()


Distribution = Gaussian | Categorical
