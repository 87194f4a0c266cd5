"""Runs a function of tensors once through torch, autograd included, and from then on replays it in a single call.

At the sizes that suit a CPU, torch spends more on dispatching each small operation than on the arithmetic. The replay
is an onnxruntime graph there, and a CUDA graph on a GPU.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.learn.capture.tracing import trace

Function = Callable[..., Sequence[Tensor]]


class Captured:
    """`function` must be pure: it draws nothing at random, changes no tensor that it did not make, and does not branch
    on values. Tensors that it reaches otherwise than as arguments, such as weights, are read afresh at each call, and
    so must only ever be changed in place. Python numbers are fixed at the first call."""

    def __init__(self, function: Function, device: torch.device) -> None:
        self._function, self._device = function, device
        self._replays: dict[int, _OnCpu | _OnCuda] = {}

    def __call__(self, *arguments: Array) -> Sequence[Tensor]:
        """Only the arguments' shared length may vary. The next call with that length overwrites the results."""
        if (replay := self._replays.get(len(arguments[0]))) is None:
            inputs = [torch.tensor(np.ascontiguousarray(each), device=self._device) for each in arguments]
            kind = _OnCuda if self._device.type == "cuda" else _OnCpu
            replay = self._replays[len(arguments[0])] = kind(self._function, inputs)
        return replay(arguments)


class _OnCpu:
    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        model, self._read, self._written = trace(lambda: function(*inputs))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        for bind, tensors in ((self._binding.bind_input, self._read), (self._binding.bind_output, self._written)):
            for name, tensor in tensors.items():
                bind(name, "cpu", 0, tensor.numpy().dtype, tensor.shape, tensor.data_ptr())
        self._inputs, self._results = [each.numpy() for each in inputs], list(self._written.values())

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Tensor]:
        for kept, argument in zip(self._inputs, arguments, strict=True):
            kept[...] = argument
        self._session.run_with_iobinding(self._binding)
        return self._results


class _OnCuda:
    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        self._inputs, self._graph = inputs, torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            function(*inputs)  # Libraries set themselves up at their first use, which a capture does not allow.
        with torch.cuda.graph(self._graph, stream=stream):
            self._results = [each.detach().contiguous() for each in function(*inputs)]

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Tensor]:
        for kept, argument in zip(self._inputs, arguments, strict=True):
            kept.copy_(torch.from_numpy(argument))
        self._graph.replay()
        return self._results
