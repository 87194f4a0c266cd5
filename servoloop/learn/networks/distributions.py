"""What an actor says about its action. A `raw` action holds indices, or the Gaussian's variable before the squash.

Noise is drawn apart, and on the CPU, so that the rest can be captured and a seed means the same on every device.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

LOG_SQRT_2PI = 0.5 * math.log(math.tau)
NEVER = -1e9
"""The score of a choice that does not exist. It is finite, so that zero times it is zero."""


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


class ChoiceTable(nn.Module):
    """Several discrete actions' scores lie end to end, as [..., total]. This sets them out with a row for each action,
    as [..., actions, most choices], and back. Both ways are a matrix product, which can be captured."""

    placing: Tensor
    padding: Tensor

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        exists = torch.arange(max(choices)) < torch.tensor(choices).unsqueeze(1)
        self.shape = exists.shape
        self.action_of, self.index_of = exists.nonzero().T
        """[total]: the row and the column of each score."""
        cells = exists.flatten().nonzero()
        self.register_buffer("placing", (cells == torch.arange(exists.numel())).float(), persistent=False)
        self.register_buffer("padding", torch.where(exists, 0.0, NEVER), persistent=False)

    def to_rows(self, scores: Tensor) -> Tensor:
        return torch.unflatten(scores @ self.placing, -1, self.shape) + self.padding

    def from_rows(self, rows: Tensor) -> Tensor:
        return rows.flatten(-2) @ self.placing.t()


@dataclass(frozen=True)
class MultiCategorical(Categorical):
    """Independent choices. `log_probs` is [..., total], with each action's end to end, and `raw` is [..., actions]."""

    table: ChoiceTable

    @classmethod
    def of(cls, scores: Tensor, table: ChoiceTable) -> "MultiCategorical":
        return cls(table.from_rows(table.to_rows(scores).log_softmax(-1)), table)

    def sample_with(self, noise: Tensor) -> Tensor:
        return self.table.to_rows(self.log_probs + noise).argmax(-1)

    def every_action(self) -> Tensor:
        """[total, ..., actions]: the likeliest choices, with one of them set to each of its values in turn.

        All combinations would be too many. Q at these gives a control variate that is a sum over the actions.
        """
        likeliest = self.table.to_rows(self.log_probs).argmax(-1)
        total = self.log_probs.shape[-1]
        varied = likeliest.unsqueeze(-2).repeat_interleave(total, dim=-2)
        varied[..., torch.arange(total), self.table.action_of] = self.table.index_of.to(self.device)
        return varied.movedim(-2, 0)

    def encode(self, raw: Tensor) -> Tensor:
        one_hots = raw.unsqueeze(-1) == torch.arange(self.table.shape[1], device=raw.device)
        return self.table.from_rows(one_hots.float())


Distribution = Gaussian | Categorical
