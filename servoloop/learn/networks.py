"""The actor, which becomes the policy file, and the stacked Q critics."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from servoloop.core.meaning import Meaning
from servoloop.export.graph import LOG_SPREAD_RANGE, OBS_CLIP
from servoloop.learn.normalise import RunningMoments


def mlp(inputs: int, widths: Sequence[int], activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """Hidden layers alone, each with its activation."""
    return nn.Sequential(*(part for pair in pairwise([inputs, *widths]) for part in (nn.Linear(*pair), activation())))


class Actor(nn.Module):
    """A Gaussian squashed by tanh. It carries the observation normaliser, so that no export can leave it behind."""

    obs_mean: Tensor
    obs_scale: Tensor

    def __init__(self, meaning: Meaning, widths: Sequence[int]) -> None:
        super().__init__()
        self.register_buffer("obs_mean", torch.zeros(len(meaning.observations)))
        self.register_buffer("obs_scale", torch.ones(len(meaning.observations)))
        self.body = mlp(len(meaning.observations), widths)
        self.head = nn.Linear(widths[-1], len(meaning.actions))
        self.log_spread: nn.Linear | nn.Parameter | None = nn.Linear(widths[-1], len(meaning.actions))

    def track(self, moments: RunningMoments) -> None:
        self.obs_mean.copy_(torch.from_numpy(moments.mean))
        self.obs_scale.copy_(torch.from_numpy(moments.scale))

    def normalise(self, obs: Tensor) -> Tensor:
        return ((obs - self.obs_mean) * self.obs_scale).clamp_(-OBS_CLIP, OBS_CLIP)

    def greedy(self, obs: Tensor) -> Tensor:
        """The deterministic action for raw observations."""
        return torch.tanh(self.head(self.body(self.normalise(obs))))

    def sample(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised [batch, m] actions within ±1, and their [batch] log densities."""
        assert isinstance(self.log_spread, nn.Linear)
        features = self.body(normalised)
        log_spread = self.log_spread(features).float().clamp(*LOG_SPREAD_RANGE)
        noise = torch.randn_like(log_spread)
        raw = torch.addcmul(self.head(features).float(), log_spread.exp(), noise)
        # log(1 − tanh²u) = 2·(log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
        terms = 2 * (raw + functional.softplus(-2 * raw)) - log_spread - 0.5 * noise.square()
        return torch.tanh(raw), terms.sum(-1) - raw.shape[-1] * (math.log(4) + 0.5 * math.log(math.tau))


class Critics(nn.Module):
    """Several Q networks with LayerNorm, stacked so that each layer of all of them is one matrix product."""

    def __init__(self, inputs: int, widths: Sequence[int], count: int = 2) -> None:
        super().__init__()
        self._count = count
        self._layers: list[tuple[nn.Parameter, nn.Parameter]] = []
        for index, (fan_in, fan_out) in enumerate(pairwise([inputs, *widths, 1])):
            bound = fan_in**-0.5
            weight, bias = (nn.Parameter(torch.empty(count, n, fan_out).uniform_(-bound, bound)) for n in (fan_in, 1))
            self.register_parameter(f"weight_{index}", weight)
            self.register_parameter(f"bias_{index}", bias)
            self._layers.append((weight, bias))

    def forward(self, normalised: Tensor, actions: Tensor) -> Tensor:
        """[critic, batch] values."""
        x = torch.cat([normalised, actions], dim=-1).expand(self._count, -1, -1)
        for weight, bias in self._layers[:-1]:
            x = torch.baddbmm(bias, x, weight)
            x = functional.layer_norm(x, x.shape[-1:]).relu_()
        weight, bias = self._layers[-1]
        return torch.baddbmm(bias, x, weight).squeeze(-1).float()
