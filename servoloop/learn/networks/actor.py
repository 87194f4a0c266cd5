"""The actor, which becomes the policy file, and V."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from servoloop.core.arrays import Array
from servoloop.core.signature import PolicySignature
from servoloop.export.graph import LOG_STD_RANGE, OBS_CLIP
from servoloop.learn.capture import Captured
from servoloop.learn.networks.distributions import Categorical, ChoiceTable, Distribution, Gaussian, MultiCategorical
from servoloop.learn.settings import Settings

SPARSITY = 0.9


def hidden_layers(inputs: int, widths: Sequence[int], kind: str) -> nn.Sequential:
    """Each kind of layer comes with the initialisation that suits it."""
    layers = nn.Sequential()
    for fan_in, width in pairwise([inputs, *widths]):
        linear = nn.Linear(fan_in, width)
        layers.append(linear)
        if kind == "relu":
            layers.append(nn.ReLU())
        elif kind == "tanh":
            nn.init.orthogonal_(linear.weight, 2**0.5)
            nn.init.zeros_(linear.bias)
            layers.append(nn.Tanh())
        else:
            # Every unit keeps at least one input, however few there are.
            zeros_per_unit = min(int(SPARSITY * fan_in), fan_in - 1)
            dropped = torch.rand(width, fan_in).argsort(dim=1)[:, :zeros_per_unit]
            linear.weight.data.scatter_(1, dropped, 0.0)
            nn.init.zeros_(linear.bias)
            layers.extend([nn.LayerNorm(width, elementwise_affine=False), nn.LeakyReLU()])
    return layers


class Actor(nn.Module):
    """A Gaussian squashed by tanh, or choices. It carries the normaliser, so that no export can leave that behind."""

    obs_mean: Tensor
    obs_scale: Tensor

    def __init__(self, signature: PolicySignature, settings: Settings) -> None:
        super().__init__()
        self.register_buffer("obs_mean", torch.zeros(len(signature.observations)))
        self.register_buffer("obs_scale", torch.ones(len(signature.observations)))
        self.body = hidden_layers(len(signature.observations), settings.actor_widths, settings.layers)
        self.head = nn.Linear(settings.actor_widths[-1], signature.actor_outputs)
        self.choice_table = ChoiceTable(signature.choices) if isinstance(signature.choices, list) else None
        self.log_spread: nn.Linear | nn.Parameter | None = None
        """The log of the std, or None for discrete actions. Checkpoints and policy files store it by this name."""
        if settings.spread is None and not signature.choices:
            self.log_spread = nn.Linear(self.head.in_features, self.head.out_features)
            return
        self.head.weight.data *= 0.1
        nn.init.zeros_(self.head.bias)
        if settings.spread and not signature.choices:
            self.log_spread = nn.Parameter(torch.full((len(signature.actions),), settings.spread).log())

    @property
    def device(self) -> torch.device:
        return self.obs_mean.device

    def normalise(self, obs: Array | Tensor) -> Tensor:
        """The result is on the actor's device. Any privileged inputs after the observations are left out."""
        if obs.shape[-1] > len(self.obs_mean):
            obs = obs[..., : len(self.obs_mean)]
        return ((torch.as_tensor(obs, device=self.device) - self.obs_mean) * self.obs_scale).clamp(-OBS_CLIP, OBS_CLIP)

    def greedy(self, obs: Array | Tensor) -> Tensor:
        """The deterministic action for raw observations."""
        output: Tensor = self.head(self.body(self.normalise(obs)))
        if self.choice_table:
            output = self.choice_table.to_rows(output)
        return output.argmax(-1) if self.log_spread is None else torch.tanh(output)

    def policy(self, normalised: Tensor) -> Distribution:
        return self.distribution(self.body(normalised))

    def noise(self, batch: int) -> Array:
        """[batch, actions], for `Distribution.sample_with`."""
        family = Categorical if self.log_spread is None else Gaussian
        return family.noise(batch, self.head.out_features).numpy()

    def gaussian(self, normalised: Tensor) -> Gaussian:
        """`policy`, for an algorithm that takes only continuous actions."""
        if self.log_spread is None:
            raise TypeError("an actor with discrete actions has no Gaussian")
        return self._gaussian(self.body(normalised), self.log_spread)

    def distribution(self, features: Tensor) -> Distribution:
        """The policy, from the output of `body`."""
        if self.choice_table:
            return MultiCategorical.of(self.head(features).float(), self.choice_table)
        if self.log_spread is None:
            return Categorical(self.head(features).float().log_softmax(-1))
        return self._gaussian(features, self.log_spread)

    def _gaussian(self, features: Tensor, std_source: nn.Linear | nn.Parameter) -> Gaussian:
        mean = self.head(features).float()
        log_std = std_source(features).float() if isinstance(std_source, nn.Linear) else std_source
        return Gaussian(mean, log_std.clamp(*LOG_STD_RANGE))


class DrawnActions(NamedTuple):
    """One draw for each environment, in three forms."""

    raw: Array
    """For log π: an index, or the Gaussian's variable before the squash."""
    action: Array
    """For the environment."""
    encoded: Array
    """For a Q critic."""


class Sampler:
    """Draws actions from an actor as it stands."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._captured_draw = Captured(self._draw, actor.device)

    def act(self, obs: Array) -> DrawnActions:
        drawn = self._captured_draw(obs, self._actor.noise(len(obs)))
        return DrawnActions(*(each.cpu().numpy().copy() for each in drawn))

    def _draw(self, obs: Tensor, noise: Tensor) -> list[Tensor]:
        policy = self._actor.policy(self._actor.normalise(obs))
        raw = policy.sample_with(noise)
        return [raw, policy.action(raw), policy.encode(raw)]


def value_network(inputs: int, widths: Sequence[int], kind: str) -> nn.Sequential:
    """[..., inputs] to [...]. With no widths it is a head, for an actor's features."""
    features = widths[-1] if widths else inputs
    return nn.Sequential(*hidden_layers(inputs, widths, kind), nn.Linear(features, 1), nn.Flatten(-2))
