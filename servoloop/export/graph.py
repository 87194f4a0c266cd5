"""Builds an actor's ONNX graph node by node: it takes a millisecond, and the file holds nothing unasked for."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from servoloop.core.signature import PolicySignature
from servoloop.formats.policy.onnx_messages import model, node, tensor, value_info

OBS_CLIP = 10.0
LOG_STD_RANGE = (-5.0, 2.0)


class Exportable(Protocol):
    """An actor. With x = body(clip((obs − obs_mean) · obs_scale)), its action is tanh(head(x)), or the argmax."""

    obs_mean: torch.Tensor
    obs_scale: torch.Tensor
    body: nn.Sequential
    head: nn.Linear
    log_spread: nn.Linear | nn.Parameter | None

    def greedy(self, obs: torch.Tensor) -> torch.Tensor:
        """The deterministic action for raw observations: within ±1, or an index from 0."""

    def state_dict(self) -> dict[str, Any]: ...


class _Nodes:
    """Collects nodes and constants. The actor's weights keep their torch names, so that they can be read back."""

    def __init__(self, actor: Exportable) -> None:
        self.nodes: list[bytes] = []
        self.constants = [tensor(name, value.numpy()) for name, value in actor.state_dict().items()]

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(tensor(name, np.array(value, dtype=dtype)))
        return name

    def add(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(node(operator, inputs, [name], **attributes))
        return name

    def layer(self, layer: nn.Module, prefix: str, x: str, name: str = "") -> str:
        weights = [f"{prefix}.{key}" for key in layer.state_dict()]
        match layer:
            case nn.Linear():
                return self.add("Gemm", x, *weights, transB=1, name=name)
            case nn.LayerNorm():
                weights = weights or [self.constant(np.ones(layer.normalized_shape))]
                return self.add("LayerNormalization", x, *weights, epsilon=float(layer.eps))
            case nn.LeakyReLU():
                return self.add("LeakyRelu", x, alpha=float(layer.negative_slope))
            case nn.ReLU():
                return self.add("Relu", x)
            case nn.Tanh():
                return self.add("Tanh", x)
        raise TypeError(f"no ONNX form is known for {layer}")


def build_model(actor: Exportable, signature: PolicySignature) -> bytes:
    """From "obs" to "action". For continuous actions, "centre" and "spread" are the Gaussian's mean and std."""
    graph = _Nodes(actor)
    x = graph.add("Mul", graph.add("Sub", "obs", "obs_mean"), "obs_scale")
    x = graph.add("Clip", x, graph.constant(-OBS_CLIP), graph.constant(OBS_CLIP))
    for index, layer in enumerate(actor.body):
        x = graph.layer(layer, f"body.{index}", x)
    mean = graph.layer(actor.head, "head", x, name="centre")
    if isinstance(signature.choices, list):
        _add_choices(graph, signature.choices, signature.low)
        outputs = [value_info("action", np.int64, ["batch", len(signature.actions)])]
    elif signature.choices:
        best = graph.add("ArgMax", mean, axis=1, keepdims=0)
        graph.add("Add", best, graph.constant(signature.low[0], np.int64), name="action")
        outputs = [value_info("action", np.int64, ["batch"])]
    else:
        _add_continuous(graph, actor, signature, x)
        shape = ("batch", len(signature.actions))
        outputs = [value_info(name, np.float32, shape) for name in ("action", "centre", "spread")]
    obs = value_info("obs", np.float32, ["batch", len(signature.observations)])
    return model("policy", graph.nodes, [obs], outputs, graph.constants)


def _add_choices(graph: _Nodes, choices: list[int], firsts: list[float]) -> None:
    """The scores of several discrete actions lie end to end."""
    ends = np.cumsum(choices)
    best = []
    for count, end in zip(choices, ends, strict=True):
        start_end_axis = (graph.constant([each], np.int64) for each in (end - count, end, 1))
        best.append(graph.add("ArgMax", graph.add("Slice", "centre", *start_end_axis), axis=1))
    graph.add("Add", graph.add("Concat", *best, axis=1), graph.constant(firsts, np.int64), name="action")


def _add_continuous(graph: _Nodes, actor: Exportable, signature: PolicySignature, features: str) -> None:
    low, high = np.array(signature.low), np.array(signature.high)
    scaled = graph.add("Mul", graph.add("Tanh", "centre"), graph.constant((high - low) / 2))
    shifted = graph.add("Add", scaled, graph.constant((high + low) / 2))
    # Rounding can leave a saturated action a hair outside its bounds.
    graph.add("Min", graph.add("Max", shifted, graph.constant(low)), graph.constant(high), name="action")
    if isinstance(actor.log_spread, nn.Linear):
        log_std = graph.layer(actor.log_spread, "log_spread", features)
    else:
        log_std = graph.add("Expand", "log_spread", graph.add("Shape", "centre"))
    graph.add("Exp", graph.add("Clip", log_std, *map(graph.constant, LOG_STD_RANGE)), name="spread")
