"""Makes policy files of other libraries' networks: any torch module, and Stable-Baselines3's models."""

import copy
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from servoloop.core.errors import InputError, describe
from servoloop.core.history import History
from servoloop.core.signature import PolicySignature
from servoloop.export.graph import IR_VERSION, OPSET
from servoloop.export.policy_file import seal
from servoloop.formats.policy.probes import Probes
from servoloop.formats.policy.ranges import range_histories
from servoloop.robots import BUNDLED, find_target
from servoloop.sim.evaluation import checked_step, make_batch, simulated_visits
from servoloop.system.files import require_new, write_atomically

ENVS = 4
STEPS = 64


def from_torch(module: nn.Module, target: str | Path, path: str | Path) -> dict[str, Any]:
    """`module` maps float32 [batch, n] raw observations to actions in the target's own units or, for discrete
    actions, to [batch] choices or [batch, choices] scores. The file clips its actions to their bounds."""
    require_new(Path(path))
    # A bundled robot's Gymnasium view is that robot, and a policy for it can be deployed.
    views = {f"{prefix}servoloop/{name}-v0": name for name in BUNDLED for prefix in ("", "servoloop.sim:")}
    found = find_target(views.get(str(target), target))
    env = make_batch(found, ENVS, seed=0)
    with _CopyWithoutGraphs():
        bounded = _Bounded(copy.deepcopy(module).cpu(), env.signature).eval()

    def act(obs: np.ndarray) -> np.ndarray:
        return np.asarray(bounded(torch.from_numpy(obs)).numpy())

    seen = []
    shape = (ENVS,) if env.signature.choices else (ENVS, len(env.signature.actions))
    with torch.no_grad():
        for _ in range(STEPS):
            seen.append(env.obs)
            try:
                actions = act(env.obs)
            except Exception as error:
                raise InputError(f"the network does not fit {target}: {describe(error)}") from error
            if actions.shape != shape:
                raise InputError(f"the network gives actions of the shape {actions.shape}, and {target} takes {shape}.")
            checked_step(env, actions)
        obs = np.concatenate(seen)
        probes = None
        if robot := found.robot:
            probes = Probes.take(robot, History.joined([simulated_visits(found, act), range_histories(robot)]))
        exported = seal(_traced(bounded, obs), found.name, env.signature, obs, act(obs), probes=probes)
    write_atomically(Path(path), exported.data)
    return {"policy": str(path), "max_error": exported.max_error}


def from_sb3(model: Any, target: str | Path, path: str | Path, vec_normalize: Any = None) -> dict[str, Any]:
    """A loaded SAC, TD3, DDPG, PPO or A2C model, with the VecNormalize that it was trained under, if any."""
    if not hasattr(model, "policy"):
        raise InputError(f"{type(model).__name__} is not a loaded Stable-Baselines3 model.")
    return from_torch(_Sb3(model.policy, vec_normalize or model.get_vec_normalize_env()), target, path)


class _CopyWithoutGraphs(TorchFunctionMode):
    """Lets `deepcopy` take a module that holds computed tensors, such as gSDE's noise, which torch refuses to copy."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


class _Bounded(nn.Module):
    def __init__(self, module: nn.Module, signature: PolicySignature) -> None:
        super().__init__()
        self.module = module
        self._signature = signature

    def forward(self, obs: Tensor) -> Tensor:
        output: Tensor = self.module(obs)
        low, high = torch.tensor(self._signature.low), torch.tensor(self._signature.high)
        if self._signature.choices:
            is_scores = output.dim() == 2
            first_choice = int(self._signature.low[0])
            return (output.argmax(1) + first_choice if is_scores else output).long()
        # Bounds of another width would be broadcast, and hide a network that is for something else.
        return output if output.shape[-1] != len(low) else torch.minimum(torch.maximum(output.float(), low), high)


class _Sb3(nn.Module):
    """What `predict(normalize_obs(obs), deterministic=True)` does."""

    def __init__(self, policy: Any, vec_normalize: Any) -> None:
        super().__init__()
        self.policy = policy
        self._scales = None
        if vec_normalize is not None and vec_normalize.norm_obs:
            moments = vec_normalize.obs_rms
            std = np.sqrt(moments.var + vec_normalize.epsilon)
            self._scales = torch.tensor(moments.mean).float(), torch.tensor(std).float(), vec_normalize.clip_obs

    def forward(self, obs: Tensor) -> Tensor:
        if self._scales:
            mean, std, clip = self._scales
            obs = ((obs - mean) / std).clamp(-clip, clip)
        action: Tensor = self.policy._predict(obs, deterministic=True)
        if not self.policy.squash_output:
            return action
        low, high = (torch.tensor(bound) for bound in (self.policy.action_space.low, self.policy.action_space.high))
        return low + (action + 1) / 2 * (high - low)


def _traced(module: nn.Module, obs: np.ndarray) -> onnx.ModelProto:
    file = io.BytesIO()
    batched = {0: "batch"}
    try:
        with warnings.catch_warnings(action="ignore"):  # What tracing might get wrong, `seal` then checks.
            torch.onnx.export(
                module,
                (torch.from_numpy(obs[:2]),),
                file,  # type: ignore[arg-type]
                input_names=["obs"],
                output_names=["action"],
                dynamic_axes={"obs": batched, "action": batched},
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:
        raise InputError(f"the network has no ONNX form: {describe(error)}") from error
    model = onnx.load_from_string(file.getvalue())
    model.ir_version = IR_VERSION
    onnx.helper.strip_doc_string(model)
    return model
