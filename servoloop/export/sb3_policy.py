"""A Stable-Baselines3 policy as a module from flat observations to flat actions."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from servoloop.core.signature import PolicySignature
from servoloop.core.spaces import Space


class Sb3Policy(nn.Module):
    """What `predict(normalize_obs(obs), deterministic=True)` does."""

    def __init__(self, policy: Any, vec_normalize: Any, signature: PolicySignature) -> None:
        super().__init__()
        self.policy = policy
        self._observed = signature.observation_space or Space(kind="Box", shape=[len(signature.observations)])
        self._scales: dict[str | int | None, tuple[Tensor, Tensor, float]] = {}
        """The mean, the std and the clip, by a Dict's key. Any other observation's key is None."""
        if vec_normalize is not None and vec_normalize.norm_obs:
            by_key = vec_normalize.obs_rms if self._observed.parts else {None: vec_normalize.obs_rms}
            for key, moments in by_key.items():
                std = np.sqrt(moments.var + vec_normalize.epsilon)
                self._scales[key] = (
                    torch.tensor(moments.mean).float(),
                    torch.tensor(std).float(),
                    vec_normalize.clip_obs,
                )

    def forward(self, obs: Tensor) -> Tensor:
        space, own_space = self._observed, self.policy.observation_space
        inputs: Tensor | dict[str | int, Tensor]
        if space.parts:
            columns = torch.split(obs, [part.flat_size for part in space.parts], dim=1)
            parts = zip(space.keys, space.parts, columns, strict=True)
            inputs = {key: self._restored(flat, part, own_space[key], key) for key, part, flat in parts}
        else:
            inputs = self._restored(obs, space, own_space, None)
        action: Tensor = self.policy._predict(inputs, deterministic=True)
        if self.policy.squash_output:
            low, high = (torch.tensor(bound) for bound in (self.policy.action_space.low, self.policy.action_space.high))
            action = low + (action + 1) / 2 * (high - low)
        return action.flatten(1) if action.dim() > 2 else action

    def _restored(self, flat: Tensor, space: Space, own_space: Any, key: str | int | None) -> Tensor:
        """From [batch, flat_size] to the array that the model takes, which has its `own_space`."""
        if space.choices:
            flat = torch.stack([one_hot.argmax(1) for one_hot in torch.split(flat, space.choices, dim=1)], dim=1)
        array = flat.reshape(-1, *space.shape)
        if key in self._scales:
            mean, std, clip = self._scales[key]
            array = ((array - mean) / std).clamp(-clip, clip)
        has_channels_first = len(space.shape) == 3 and tuple(space.shape) != own_space.shape
        return array.permute(0, 3, 1, 2) if has_channels_first else array
