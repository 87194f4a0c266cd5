"""`eval`."""

import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from servoloop.controller.child import Child
from servoloop.controller.policy import Policy
from servoloop.core.errors import InputError
from servoloop.core.files import require_new
from servoloop.core.signals import StopRequest
from servoloop.core.target import Target
from servoloop.core.validation import Count, Seed, Share, Table, merge, user_layers
from servoloop.sim.evaluation import MAX_AT_ONCE, make_batch, score
from servoloop.workflows.targets import target_of


class EvalSettings(Table):
    episodes: Annotated[Count, Field(le=100_000)] | None = None
    seed: Seed = 0
    value: bool = False
    gamma: Share = 0.99


def run_eval(path: Path, flags: dict[str, Any], gif: str | Path | None, given: str | Path | None) -> dict[str, Any]:
    settings = merge(EvalSettings, user_layers(None, flags))
    policy = Policy.load(path)
    target = target_of(policy, path, given)
    try:
        meaning = make_batch(target, 1, 0).meaning
    except InputError as error:
        raise InputError(f"{error} Name the policy's target with --target." if given is None else str(error)) from error
    policy.require(meaning)
    filmed = {} if gif is None else {"gif": _film(path, target, settings.seed, Path(gif))}
    episodes = settings.episodes or (100 if target.robot else 10)
    result = {**asdict(score(target, policy.act, episodes, settings.seed)), "episodes": episodes, **filmed}
    if settings.value:
        from servoloop.learn.policy_evaluation import evaluate_values  # Only this needs torch.

        result |= evaluate_values(target, policy.act, min(episodes, MAX_AT_ONCE), settings.seed, settings.gamma)
    return result


def _film(policy: Path, target: Target, seed: int, out: Path) -> str:
    require_new(out)
    no_screen = sys.platform == "linux" and not {"DISPLAY", "MUJOCO_GL"} & set(os.environ)
    where = target.robot.folder if target.robot else target.name.name
    arguments = (policy, target.name.kind, where, str(seed), out)
    camera = Child("renderer", "servoloop.sim.film", *arguments, environment={"MUJOCO_GL": "egl"} if no_screen else {})
    try:
        camera.wait_until_ready(StopRequest())
    except InputError as error:
        hint = " With no screen, MuJoCo needs EGL (libegl1 and libgl1-mesa-dri on Debian)." * no_screen
        raise InputError(f"cannot film {out}: {error}.{hint}") from error
    finally:
        camera.close(1.0)
    return str(out)
