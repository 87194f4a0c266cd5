"""Describes a Gymnasium environment's spaces for a policy, and refuses those that no policy here can handle."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from servoloop.core.errors import InputError
from servoloop.core.signature import PolicySignature, Quantity
from servoloop.core.spaces import Space

MOST_NUMBERS = 4096
"""Of an observation that has to be flattened, and of the choices in an action. A 32 × 32 colour picture fits."""


class _Unsupported(Exception):
    """Says why a space cannot be used."""


def describe_spaces(name: str, env: gymnasium.Env[Any, Any]) -> tuple[Space, Space]:
    """Those of the observations and of the actions."""
    described = []
    for role, check in (("observation", _check_observations), ("action", _check_actions)):
        space = getattr(env, f"{role}_space", None)
        try:
            described.append(describe_space(space))
            check(space, described[-1])
        except _Unsupported as reason:
            raise InputError(f"{name} has an unsupported {role} space: {reason}") from None
    return described[0], described[1]


def describe_space(space: Any) -> Space:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts: Any = space.spaces if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        if not parts or not all(type(key) in (str, int) for key in parts):
            raise _Unsupported("a Dict or a Tuple needs at least one part, and keys that are text or whole numbers.")
        described = [describe_space(part) for part in parts.values()]
        return Space(kind="Dict" if isinstance(space, spaces.Dict) else "Tuple", keys=list(parts), parts=described)
    if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete):
        raise _Unsupported(
            f"it has a {type(space).__name__}. Use Box, Discrete, MultiDiscrete and MultiBinary, alone or in a Dict or "
            "a Tuple."
        )
    shape, dtype = [int(length) for length in space.shape or ()], str(space.dtype)
    if 0 in shape:
        raise _Unsupported(f"it has an empty {type(space).__name__}.")
    if isinstance(space, spaces.Discrete):
        return Space(kind="Discrete", dtype=dtype, choices=[int(space.n)], start=[int(space.start)])
    if isinstance(space, spaces.MultiDiscrete):
        choices, start = space.nvec.ravel().tolist(), space.start.ravel().tolist()
        return Space(kind="MultiDiscrete", shape=shape, dtype=dtype, choices=choices, start=start)
    return Space(kind="Box" if isinstance(space, spaces.Box) else "MultiBinary", shape=shape, dtype=dtype)


def env_signature(name: str, env: gymnasium.Env[Any, Any], observed: Space, acted: Space) -> PolicySignature:
    """It leaves out the spaces that need no describing: a flat Box, and a Discrete action."""
    is_plain_obs = _is_flat_box(observed)
    is_plain_action = _is_flat_box(acted) or acted.kind == "Discrete"
    obs_names = _numbered("obs", observed) if is_plain_obs else observed.flat_names("obs")
    action_names = _numbered("action", acted) if is_plain_action else acted.element_names("action")
    low, high = _bounds(env.action_space)
    choices: int | list[int] | None = None
    if acted.leaves[0].kind != "Box":
        counts = [int(last - first) + 1 for first, last in zip(low, high, strict=True)]
        choices = counts[0] if is_plain_action else counts
    return PolicySignature(
        name=name,
        rate_hz=_rate_hz(env),
        observations=[Quantity(name=each, unit="") for each in obs_names],
        actions=[Quantity(name=each, unit="") for each in action_names],
        low=low,
        high=high,
        choices=choices,
        wiring={},
        probe=[],
        observation_space=None if is_plain_obs else observed,
        action_space=None if is_plain_action else acted,
    )


def _rate_hz(env: gymnasium.Env[Any, Any]) -> float | None:
    """From its `dt`, if that is a step's seconds. In a user's own environment it may be anything, such as a date."""
    try:
        period_s = float(getattr(env.unwrapped, "dt", 0.0))
    except (TypeError, ValueError):
        return None
    return 1 / period_s if 0 < period_s < np.inf else None


def _check_observations(_: Any, described: Space) -> None:
    if _is_flat_box(described) or described.flat_size <= MOST_NUMBERS:
        return
    largest = max(described.leaves, key=lambda leaf: leaf.flat_size)
    advice = "Split it into smaller Discrete parts." if largest.choices else "Large images need another library."
    raise _Unsupported(
        f"it flattens to {described.flat_size:,} numbers, and the limit is {MOST_NUMBERS:,}. Its largest part is a "
        f"{largest.kind} of {largest.flat_size:,}. {advice}"
    )


def _check_actions(space: Any, described: Space) -> None:
    boxes = [leaf for leaf in described.leaves if leaf.kind == "Box"]
    if not boxes:
        if described.flat_size > MOST_NUMBERS:
            raise _Unsupported(f"it has {described.flat_size:,} choices, and the limit is {MOST_NUMBERS:,}.")
        return
    if len(boxes) < len(described.leaves):
        raise _Unsupported("it mixes a Box with discrete parts. Make them all one or the other.")
    if not all(box.dtype.startswith("float") for box in boxes):
        raise _Unsupported("it is a Box of whole numbers. Use MultiDiscrete for those.")
    low, high = map(np.array, _bounds(space))
    if not (np.isfinite(high - low) & (low < high)).all():
        raise _Unsupported("a Box of actions needs finite bounds, with each low below its high.")


def _bounds(space: Any) -> tuple[list[float], list[float]]:
    """The lowest and the highest value of each element."""
    low: Any
    high: Any
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
        low, high = (np.concatenate(each) for each in zip(*map(_bounds, parts), strict=True))
    elif isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low, high = space.start, space.start + (counts - 1)
    return np.ravel(low).astype(float).tolist(), np.ravel(high).astype(float).tolist()


def _is_flat_box(space: Space) -> bool:
    return space.kind == "Box" and len(space.shape) == 1


def _numbered(name: str, space: Space) -> list[str]:
    return [f"{name}_{index}" for index in range(space.size)]
