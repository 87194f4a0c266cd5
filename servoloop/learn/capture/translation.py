"""Each of torch's operations that the learners use, forward and backward, in ONNX's operators."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from servoloop.formats.policy.onnx_messages import ELEMENT_TYPES
from servoloop.learn.capture.purity import NotCapturable

# fmt: off
SAME = {
    "abs": "Abs", "add": "Add", "bmm": "MatMul", "div": "Div", "eq": "Equal", "exp": "Exp", "ge": "GreaterOrEqual",
    "gt": "Greater", "le": "LessOrEqual", "log": "Log", "logical_and": "And", "lt": "Less", "minimum": "Min",
    "mm": "MatMul", "mul": "Mul", "neg": "Neg", "relu": "Relu", "sgn": "Sign", "sqrt": "Sqrt", "sub": "Sub",
    "tanh": "Tanh", "where": "Where", "clone": "Identity",
}
# fmt: on
"""The operations that ONNX has too, with the same inputs."""
RESHAPES = {"view", "_unsafe_view", "squeeze", "unsqueeze"}
FLOAT = ELEMENT_TYPES["float32"]


class Graph(Protocol):
    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any: ...

    def constant(self, value: Tensor) -> str: ...


def translate(graph: Graph, name: str, result: Any, *args: Any, **options: Any) -> Any:
    """Add the nodes for one call of torch's, which gave `result`, and return the names of their outputs."""
    add = graph.add
    name = name.removesuffix("_")  # An operation in place translates as its plain form does.
    if name in ("mul", "div"):
        args = tuple(_as_float(graph, each) for each in args)
    if name in SAME and not options:
        return add(SAME[name], *args)
    if (name in RESHAPES or name == "expand") and result.shape == args[0].shape:
        return add("Identity", args[0])
    if name in RESHAPES:
        return add("Reshape", args[0], list(result.shape))
    call: Any = (name, *args)
    match call:
        case "expand", x, _:
            return add("Expand", x, list(result.shape))
        case ("t", x) | ("transpose", x, -1, -2) | ("transpose", x, -2, -1) | ("transpose", x, 1, 2):
            return add("Transpose", x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])
        case "cat", parts, *axis:
            return add("Concat", *parts, axis=axis[0] if axis else 0)
        case "stack", parts:
            return add("Concat", *(add("Unsqueeze", each, [0]) for each in parts), axis=0)
        case "slice", x, axis, start, end:
            return add("Slice", x, [start], [end], [axis])
        case "addmm", bias, x, weight if not options:
            return add("Gemm", x, weight, bias)
        case "pow", x, 1 | 2 as power:
            return add("Mul", x, x) if power == 2 else add("Identity", x)
        case "clamp", x, low, high:
            return add("Clip", x, low, high)
        case "masked_fill", x, mask, value:
            return add("Where", mask, value, x)
        case "sum" | "mean" | "amin", x, *rest:
            return _reduced(graph, name, result, x, rest[0] if rest else range(x.ndim))
        case "argmax", x, axis:
            return add("ArgMax", x, axis=axis, keepdims=0)
        case "_to_copy", x if result.dtype == torch.float32:
            return add("Cast", x, to=FLOAT)
        case "_log_softmax", x, axis, _:
            return add("LogSoftmax", x, axis=axis)
        case "_log_softmax_backward_data", grad, y, axis, _:
            return add("Sub", grad, add("Mul", add("Exp", y), add("ReduceSum", grad, [axis])))
        case "threshold_backward", grad, y, 0:
            return add("Mul", grad, _is_positive(graph, y))
        case "tanh_backward", grad, y:
            return add("Mul", grad, add("Sub", 1, add("Mul", y, y)))
        case "leaky_relu", x, *leak:
            return add("LeakyRelu", x, alpha=leak[0] if leak else 0.01)
        case "leaky_relu_backward", grad, x, leak, _:
            return add("Mul", grad, add("Max", _is_positive(graph, x), leak))
        case "native_layer_norm", x, [width], None, None, epsilon:
            return add("LayerNormalization", x, graph.constant(torch.ones(width)), epsilon=epsilon, outputs=3)
        case "native_layer_norm_backward", grad, x, _, mean, inverse, None, None, _:
            y = add("Mul", add("Sub", x, mean), inverse)
            along = add("Mul", y, add("ReduceMean", add("Mul", grad, y), axes=[-1]))
            return add("Mul", add("Sub", add("Sub", grad, add("ReduceMean", grad, axes=[-1])), along), inverse)
    raise NotCapturable(f"torch's {name} has no translation")


def _as_float(graph: Graph, x: Any) -> Any:
    """Torch also does arithmetic with booleans and integers, where ONNX wants one type."""
    return graph.add("Cast", x, to=FLOAT) if isinstance(x, Tensor) and not x.is_floating_point() else x


def _is_positive(graph: Graph, x: Tensor) -> Any:
    """As 0 or 1. It is a ramp too steep to tell from a step, which onnxruntime runs five times faster than Sign."""
    return graph.add("HardSigmoid", x, alpha=1e30, beta=0.0)


def _reduced(graph: Graph, name: str, result: Tensor, x: Tensor, axes: Sequence[int]) -> Any:
    keepdims = int(result.ndim == x.ndim)
    if name == "amin":
        return graph.add("ReduceMin", x, axes=list(axes), keepdims=keepdims)
    if x.ndim == 2 and list(axes) == [0]:  # As a product, it is several times faster.
        ones = torch.ones(1, len(x)) if keepdims else torch.ones(len(x))
        total = graph.add("MatMul", graph.constant(ones), _as_float(graph, x))
    else:
        total = graph.add("ReduceSum", _as_float(graph, x), list(axes), keepdims=keepdims)
    return graph.add("Mul", total, result.numel() / x.numel()) if name == "mean" else total
