"""Runs a function of tensors once through torch, autograd included, and from then on replays it in a single call.

At the sizes that suit a CPU, torch spends more on dispatching each small operation than on the arithmetic. The replay
is an onnxruntime graph there, and a CUDA graph on a GPU. A function that cannot be replayed faithfully runs in torch.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime
import torch
from torch import Tensor

from servoloop.core.arrays import Array
from servoloop.learn.capture.comparison import Run, agrees, other_arguments
from servoloop.learn.capture.purity import NotCapturable, require_pure
from servoloop.learn.capture.tracing import trace

Function = Callable[..., Sequence[Tensor]]

COMPARE_EVERY = 1024
"""The most calls between two comparisons of a replay with torch. The gap starts at 1, and doubles."""


class Captured:
    """Gives what `function` gives: by a replay where one is shown to agree with torch, and else through torch.

    To be replayed, a function draws nothing at random, changes no tensor that it did not make, and does not branch on
    values. Tensors that it reaches otherwise than as arguments, such as weights, are read afresh at each call, and
    so must only ever be changed in place. A Python number that changes is noticed only at the next comparison, so
    pass it as an argument.
    """

    def __init__(self, function: Function, device: torch.device) -> None:
        self._function = function
        self._device = device
        self._replays: dict[tuple[tuple[int, ...], ...], _ComparedReplay] = {}

    def __call__(self, *arguments: Array) -> Sequence[Tensor]:
        """The next call with arguments of the same shapes may overwrite the results."""
        shapes = tuple(each.shape for each in arguments)
        if (replay := self._replays.get(shapes)) is None:
            replay = self._replays[shapes] = _ComparedReplay(self._function, self._device, arguments)
        return replay(arguments)

    @property
    def fallbacks(self) -> list[str]:
        """Why it runs through torch, for each shape of arguments at which it does."""
        return [each.fallback for each in self._replays.values() if each.fallback]


class _ComparedReplay:
    """For one shape of arguments. A comparison changes no result and draws from no shared generator, so a resumed run,
    which compares at other calls, still repeats exactly."""

    def __init__(self, function: Function, device: torch.device, arguments: Sequence[Array]) -> None:
        self._function = function
        self._device = device
        self._dtypes = [each.dtype for each in arguments]
        self._calls = 0
        self._next_comparison = 1
        self.fallback = ""
        self._run: Run = self._through_torch
        try:
            backend = _OnCuda if device.type == "cuda" else _OnCpu
            self._run = backend(function, self._tensors(arguments))
            for others in other_arguments(arguments):
                if all(each.isfinite().all() for each in self._through_torch(others)):
                    self._compare(others)
            self._compare(arguments)
        except Exception as error:  # If the function itself is at fault, torch raises that again in the call.
            self._fall_back(error)

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Tensor]:
        if self._calls == self._next_comparison and not self.fallback:
            self._next_comparison += min(self._calls, COMPARE_EVERY)
            try:
                self._compare(arguments)
            except NotCapturable as error:
                self._fall_back(error)
        self._calls += 1
        return self._run(arguments)

    def _compare(self, arguments: Sequence[Array]) -> None:
        if not agrees(self._run, self._through_torch, arguments):
            raise NotCapturable("its replay differs from torch")

    def _fall_back(self, error: Exception) -> None:
        self._run = self._through_torch
        self.fallback = str(error) or type(error).__name__

    def _through_torch(self, arguments: Sequence[Array]) -> Sequence[Tensor]:
        return [each.detach().contiguous() for each in self._function(*self._tensors(arguments))]

    def _tensors(self, arguments: Sequence[Array]) -> list[Tensor]:
        copies = (np.array(each, dtype, order="C") for each, dtype in zip(arguments, self._dtypes, strict=True))
        return [torch.tensor(each, device=self._device) for each in copies]


class _OnCpu:
    """A replay as an onnxruntime graph, which reads the weights from torch's own memory."""

    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        model, self._read, self._written = trace(lambda: function(*inputs))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3  # Only errors.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        for bind, tensors in ((self._binding.bind_input, self._read), (self._binding.bind_output, self._written)):
            for name, tensor in tensors.items():
                bind(name, "cpu", 0, tensor.numpy().dtype, tensor.shape, tensor.data_ptr())
        self._inputs = [each.numpy() for each in inputs]
        self._results = list(self._written.values())

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Tensor]:
        for kept, argument in zip(self._inputs, arguments, strict=True):
            kept[...] = argument
        self._session.run_with_iobinding(self._binding)
        return self._results


class _OnCuda:
    """A replay as a CUDA graph."""

    def __init__(self, function: Function, inputs: list[Tensor]) -> None:
        self._inputs = inputs
        self._graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()), require_pure():  # type: ignore[no-untyped-call]
            function(*inputs)  # Libraries set themselves up at their first use, which a capture does not allow.
        with torch.cuda.graph(self._graph, stream=stream):
            self._results = [each.detach().contiguous() for each in function(*inputs)]

    def __call__(self, arguments: Sequence[Array]) -> Sequence[Tensor]:
        for kept, argument in zip(self._inputs, arguments, strict=True):
            kept.copy_(torch.from_numpy(argument))
        self._graph.replay()
        return self._results
