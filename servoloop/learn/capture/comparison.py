"""Tells whether a replay gives what torch gives."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from servoloop.core.arrays import Array

Run = Callable[[Sequence[Array]], Sequence[Tensor]]

RETRIES_NEARBY = 3
NEARBY = 0.01
OF_ELEMENT, OF_RESULT, OF_ALL_RESULTS = 1e-3, 1e-4, 1e-6
"""The tolerance, as shares of an element and of the largest beside it. A sum that cancels keeps its terms' rounding."""


def agrees(replay: Run, reference: Run, arguments: Sequence[Array]) -> bool:
    """Rounding can put one value on the other side of a kink, such as ReLU's, which changes a gradient by far more
    than rounding does. That luck does not hold at nearby arguments, and a wrong replay does."""
    if _same_results(replay, reference, arguments):
        return True
    rng = np.random.default_rng(0)
    return any(_same_results(replay, reference, rescaled(arguments, NEARBY, rng)) for _ in range(RETRIES_NEARBY))


def other_arguments(arguments: Sequence[Array]) -> list[list[Array]]:
    """Some that keep each value's sign, to stay within the function's domain, and some that go further."""
    rng = np.random.default_rng(0)
    shuffled = [rng.permutation(each) if each.ndim else each for each in arguments]
    scattered = [
        np.asarray(each + (each.std() or 1.0) * rng.standard_normal(each.shape), each.dtype)
        if each.dtype.kind == "f"
        else each
        for each in shuffled
    ]
    return [rescaled(shuffled, 0.5, rng), scattered]


def rescaled(arguments: Sequence[Array], share: float, rng: np.random.Generator) -> list[Array]:
    """Each float is changed by up to this share of itself."""
    return [
        np.asarray(each * rng.uniform(1 - share, 1 + share, each.shape), each.dtype) if each.dtype.kind == "f" else each
        for each in arguments
    ]


def _same_results(replay: Run, reference: Run, arguments: Sequence[Array]) -> bool:
    expected, found = ([each.double().numpy(force=True) for each in run(arguments)] for run in (reference, replay))
    if [each.shape for each in found] != [each.shape for each in expected]:
        return False
    sizes = [np.abs(each[np.isfinite(each)]).max(initial=0.0) for each in expected]
    return all(
        np.allclose(replayed, exact, OF_ELEMENT, OF_RESULT * size + OF_ALL_RESULTS * max(sizes), equal_nan=True)
        for replayed, exact, size in zip(found, expected, sizes, strict=True)
    )
