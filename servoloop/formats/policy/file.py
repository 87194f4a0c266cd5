"""Policy: an ONNX file with its manifest, checked as it loads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import onnxruntime
from pydantic import Field, ValidationError, model_validator

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError, describe
from servoloop.core.robot import Robot
from servoloop.core.signature import PolicySignature
from servoloop.core.spaces import Space
from servoloop.core.target import Target, TargetName
from servoloop.core.validation import Table
from servoloop.formats.policy.probes import Probes
from servoloop.formats.policy.ranges import observe_difference

METADATA_KEY = "servoloop"
MAX_POLICY_BYTES = 200_000_000
EXAMPLE_TOLERANCE = 1e-3
"""Of half an action's range: room for another processor's rounding."""


class Manifest(Table):
    format: Literal[1, 2, 3] = 1
    """Format 2 is format 1 with `probes`, and format 3 has the ages of the readings in them. A Gymnasium policy is
    of format 3 if it has `env`, or spaces in its signature."""
    target: TargetName
    env: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments with which a Gymnasium environment was made."""
    version: int
    """Counts the policies within one fine-tuning run."""
    signature: PolicySignature = Field(alias="meaning")
    fingerprint: str
    example_obs: list[list[float]]
    example_actions: list[list[float]]
    probes: Probes | None = None

    @model_validator(mode="after")
    def _fits_its_format(self) -> Self:
        if self.format != format_for(self.signature, self.env, self.probes):
            raise ValueError("the contents do not go with the format")
        return self


def format_for(signature: PolicySignature, env: Mapping[str, Any], probes: Probes | None) -> Literal[1, 2, 3]:
    """The lowest that holds all of this."""
    if probes:
        return probes.format
    return 3 if env or signature.observation_space or signature.action_space else 1


class Policy:
    def __init__(self, data: bytes, source: str) -> None:
        self.data, self.source = data, source
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's exceptions share no narrower base.
            raise InputError(f"{source} is not a whole ONNX file: it is cut, damaged or something else.") from error
        text = self._session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
        if text is None:
            raise InputError(f"{source} is an ONNX file, but not a servoloop policy: it has no manifest.")
        try:
            self.manifest = Manifest.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"{source} has a manifest that is damaged, or from a newer servoloop.") from error
        if self.manifest.signature.fingerprint() != self.manifest.fingerprint:
            raise InputError(f"{source} was altered: its manifest does not match its fingerprint.")
        if not self._reproduces_examples():
            raise InputError(f"{source} is damaged: it does not reproduce its own example actions.")

    @classmethod
    def load(cls, path: str | Path) -> "Policy":
        path = Path(path)
        try:
            if path.stat().st_size > MAX_POLICY_BYTES:
                raise InputError(f"{path} is larger than the limit of {MAX_POLICY_BYTES:,} bytes for a policy.")
            return cls(path.read_bytes(), str(path))
        except OSError as error:
            raise InputError(f"cannot read the policy {path}: {error.strerror}.") from error

    def require(self, robot: Robot, trained_on: Robot | None = None) -> None:
        """Refuse a robot that would give this policy other inputs or effects than it was trained with.

        A file of format 1 has only twelve probes. Given the robot that it was `trained_on`, the tasks are compared.
        """
        self.require_signature(robot.signature())
        if self.manifest.probes:
            self._refuse(self.manifest.probes.difference(robot))
        elif trained_on and not self.manifest.signature.difference(trained_on.signature()):
            self._refuse(observe_difference(trained_on, robot))

    def require_signature(self, signature: PolicySignature) -> None:
        """All that can be checked of a Gymnasium environment. For a robot, use `require`."""
        self._refuse(self.manifest.signature.difference(signature))

    def _refuse(self, difference: str | None) -> None:
        if difference:
            raise InputError(f"{self.source} does not fit this target: {difference}.")

    def with_own_env(self, target: Target) -> Target:
        """The target with the policy's keyword arguments, if it is the environment that they were given to."""
        is_same = target.name.name.rpartition(":")[2] == self.manifest.target.name.rpartition(":")[2]
        return replace(target, env=self.manifest.env) if is_same and not target.robot else target

    def __call__(self, observation: Any) -> Any:
        """From one observation, as the environment gives it, to one action, as its `step` takes it."""
        signature = self.manifest.signature
        observed = signature.observation_space or Space(kind="Box", shape=[len(signature.observations)])
        try:
            obs = observed.flatten([observation])
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"this is not an observation for {self.source}: {describe(error)}") from error
        action = self.act(obs)[0]
        if signature.action_space is None:
            return action
        # A bound that float32 cannot hold may have been passed in rounding.
        return signature.action_space.unflatten_action(np.clip(action, signature.low, signature.high))

    def act(self, obs: Array) -> Array:
        """From float32 [batch, n] flat observations to [batch, m] actions, or to [batch] for a single choice."""
        action: Array = self._session.run(["action"], {"obs": obs})[0]
        return action

    def explore(self, obs: Array, noise: Array) -> Array:
        """A draw from the policy's own distribution, given standard normal `noise`."""
        mean, std = self._session.run(["centre", "spread"], {"obs": obs})  # Their names in the file.
        return self.manifest.signature.from_unit(np.tanh(mean + std * noise))

    def _reproduces_examples(self) -> bool:
        manifest = self.manifest
        tolerance = EXAMPLE_TOLERANCE * (np.array(manifest.signature.high) - manifest.signature.low) / 2
        try:
            actions = self.act(np.array(manifest.example_obs, dtype=np.float32))
            errors = np.abs(actions.reshape(len(actions), -1) - manifest.example_actions)
        except Exception:
            return False
        return bool((errors <= tolerance).all())
