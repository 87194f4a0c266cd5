"""PolicySignature: everything that a policy's `obs` and `action` depend on, and its fingerprint."""

import hashlib
import json
from itertools import zip_longest
from typing import Any

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer

from servoloop.core.arrays import Array
from servoloop.core.spaces import Space
from servoloop.core.validation import Table


class Quantity(Table):
    name: str
    unit: str


class PolicySignature(Table):
    """Rewards are left out on purpose: editing one does not outdate a policy."""

    name: str
    rate_hz: float | None
    observations: list[Quantity]
    actions: list[Quantity]
    low: list[float]
    high: list[float]
    choices: int | list[int] | None = None
    """How many values a discrete action can take; `low` holds the first. A list is for several such actions at once."""
    wiring: dict[str, str]
    probe: list[list[float]]
    """What the task observes in fixed histories. It is the first check of `observe`; Probes are the second."""
    observation_space: Space | None = None
    """What is flattened into `obs`, unless the observation is a flat array already."""
    action_space: Space | None = None
    """What `action` holds the elements of, unless that is a flat array or a single choice."""

    @model_serializer(mode="wrap")
    def _without_absent_spaces(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A signature that needs no spaces has none among its keys, and so none in its fingerprint."""
        return {key: value for key, value in dump(self).items() if value is not None or not key.endswith("_space")}

    @property
    def action_shape(self) -> tuple[int, ...]:
        """Of one action: a single choice is a scalar."""
        return () if isinstance(self.choices, int) else (len(self.actions),)

    @property
    def actor_outputs(self) -> int:
        """A mean for each continuous action, or a score for each value of each discrete one."""
        return sum(self.choices) if isinstance(self.choices, list) else self.choices or len(self.actions)

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()

    def difference(self, other: "PolicySignature") -> str | None:
        """In words, the first way in which `other` would give a policy made for this one other inputs or effects."""
        for mine, theirs in zip_longest(self._facts(), other._facts(), fillvalue="nothing more"):
            if mine != theirs:
                return f"the policy has {mine}, but the target has {theirs}"
        # Compared loosely, because a sine's last digit differs between a laptop and a Raspberry Pi.
        changed = ~np.isclose(self.probe, other.probe, rtol=1e-5, atol=1e-6)
        if changed.any():
            return f'the task now computes "{self.observations[changed.any(axis=0).argmax()].name}" differently'
        return None

    def from_unit(self, actions: Array) -> Array:
        """A learner's actions (±1, or indices from 0) as the target's own."""
        low, high = np.array(self.low), np.array(self.high)
        if self.choices:
            return np.asarray(actions + low.astype(np.int64))
        return np.asarray(np.clip((high + low) / 2 + actions * (high - low) / 2, low, high))

    def to_unit(self, actions: Array) -> Array:
        """The target's continuous actions as a learner's."""
        low, high = np.array(self.low), np.array(self.high)
        return np.asarray((2 * actions - high - low) / (high - low))

    def _facts(self) -> list[str]:
        def named(name: str, unit: str) -> str:
            return f'"{name}" [{unit}]' if unit else f'"{name}"'

        return [
            f'the name "{self.name}"',
            f"a rate of {self.rate_hz:.10g} Hz" if self.rate_hz else "no rate",
            *(f"{place} = {text}" for place, text in self.wiring.items()),
            *(f"the observation {named(each.name, each.unit)}" for each in self.observations),
            *(f"the action {named(each.name, each.unit)}" for each in self.actions),
            f"{self.choices} discrete actions" if self.choices else "continuous actions",
            f"actions from {self.low} to {self.high}",
        ]
