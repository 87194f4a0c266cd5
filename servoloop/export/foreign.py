"""Makes policy files of other libraries' networks: any torch module, and Stable-Baselines3's models."""

import copy
import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from servoloop.core.errors import InputError, describe
from servoloop.core.history import History
from servoloop.core.signature import PolicySignature
from servoloop.core.target import EnvFunction
from servoloop.export.policy_file import seal
from servoloop.export.sb3_policy import Sb3Policy
from servoloop.formats.policy.onnx_messages import IR_VERSION, OPSET
from servoloop.formats.policy.probes import Probes
from servoloop.formats.policy.ranges import range_histories
from servoloop.robots import BUNDLED, find_target
from servoloop.sim.evaluation import checked_step, make_batch, simulated_visits
from servoloop.system.files import require_new, write_atomically

ENVS = 4
STEPS = 64


def from_torch(
    module: nn.Module, target: str | Path | EnvFunction, path: str | Path, env: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """`module` maps float32 [batch, n] flat observations to actions in the target's own units or, for discrete
    actions, to choices or to a score for each choice. The file clips its actions to their bounds. `env` holds a
    Gymnasium environment's keyword arguments."""
    return _export(lambda _: module, target, Path(path), env)


def from_sb3(
    model: Any,
    target: str | Path | EnvFunction,
    path: str | Path,
    vec_normalize: Any = None,
    env: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """A loaded SAC, TD3, DDPG, PPO or A2C model, with the VecNormalize that it was trained under, if any."""
    if not hasattr(model, "policy"):
        raise InputError(f"{type(model).__name__} is not a loaded Stable-Baselines3 model.")
    module_for = partial(Sb3Policy, model.policy, vec_normalize or model.get_vec_normalize_env())
    return _export(module_for, target, Path(path), env)


def _export(
    module_for: Callable[[PolicySignature], nn.Module],
    given: str | Path | EnvFunction,
    path: Path,
    env_arguments: Mapping[str, Any] | None,
) -> dict[str, Any]:
    require_new(path)
    # A bundled robot's Gymnasium view is that robot, and a policy for it can be deployed.
    views = {f"{prefix}servoloop/{name}-v0": name for name in BUNDLED for prefix in ("", "servoloop.sim:")}
    found = find_target(views.get(str(given), given)).with_env([("the call", {"env": env_arguments or {}})])
    target = found.name.name
    env = make_batch(found, ENVS, seed=0)
    with _CopyWithoutGraphs():
        bounded = _Bounded(copy.deepcopy(module_for(env.signature)).cpu(), env.signature).eval()

    def act(obs: np.ndarray) -> np.ndarray:
        return np.asarray(bounded(torch.from_numpy(obs)).numpy())

    seen = []
    shape = (ENVS, *env.signature.action_shape)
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
        exported = seal(_traced(bounded, obs), found, env.signature, obs, act(obs), probes=probes)
    write_atomically(path, exported.data)
    return {"policy": str(path), "max_error": exported.max_error}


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
        if choices := self._signature.choices:
            is_scores = output.dim() == 2 and output.shape[1] == self._signature.actor_outputs
            if not is_scores:
                return output.long()
            best = torch.stack([scores.argmax(1) for scores in torch.split(output, choices, dim=1)], dim=1) + low.long()
            return best if isinstance(choices, list) else best[:, 0]
        # Bounds of another width would be broadcast, and hide a network that is for something else.
        return output if output.shape[-1] != len(low) else torch.minimum(torch.maximum(output.float(), low), high)


def _traced(module: nn.Module, obs: np.ndarray) -> bytes:
    import onnx  # It is slow to import, and nothing else needs it.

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
    onnx.checker.check_model(model)
    return bytes(model.SerializeToString())
