"""`eval`: scores a policy file in simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from servoloop.core.errors import InputError, ServoloopError
from servoloop.core.goal import checked_goal
from servoloop.core.statistics import success_interval
from servoloop.core.target import EnvFunction, Target
from servoloop.core.validation import Count, Seed, Share, Table, merge, user_layers
from servoloop.formats.policy.file import Policy
from servoloop.sim.evaluation import MAX_AT_ONCE, make_batch, score
from servoloop.sim.film import film_policy
from servoloop.sim.robustness import measure_robustness
from servoloop.sim.view.watching import WatchedEpisode, open_show
from servoloop.system.files import require_new
from servoloop.system.progress import say, showing_progress, stage
from servoloop.system.screen import require_screen
from servoloop.system.signals import deferred_signals
from servoloop.workflows.targets import about_twin, require_fit, require_harmless, target_of

ROBUSTNESS_EPISODES = 20


class EvalSettings(Table):
    episodes: Annotated[Count, Field(le=100_000)] | None = None
    seed: Seed = 0
    robustness: bool = False
    value: bool = False
    gamma: Share = 0.99
    view: bool = False


@showing_progress()
def run_eval(
    path: Path,
    flags: dict[str, Any],
    gif: str | Path | None,
    given: str | Path | EnvFunction | None,
    goal: str | Sequence[float] | None = None,
    twin: str | Path | None = None,
    env: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    settings = merge(EvalSettings, user_layers(None, flags))
    if flags.get("gamma") is not None and not settings.value:
        raise InputError("--gamma is the discount for --value, and has no effect without it.")
    if twin is not None and gif is not None:
        raise InputError("--gif films the model, and not a twin. Leave out one of --gif and --twin.")
    if settings.view:
        others = {"--gif": gif is not None, "--robustness": settings.robustness, "--value": settings.value}
        if other := next((flag for flag, is_given in others.items() if is_given), None):
            raise InputError(f"--view does not go with {other}. Give them one at a time.")
        require_screen("--gif FILE films an episode without one.")
    policy = Policy.load(path)
    target = target_of(policy, path, given).with_env([("the command line", {"env": env or {}})])
    if given is None:
        require_harmless(policy, path)
    try:
        signature = make_batch(target, 1, 0).signature
    except InputError as error:
        hint = " Name the policy's target with --target." if given is None and not env else ""
        raise InputError(f"{error}{hint}") from error
    if target.robot:
        require_fit(policy, path, target.robot)
    else:
        policy.require_signature(signature)
    if twin is not None:
        target = about_twin(target, Path(twin))
    if goal is not None:
        if target.robot is None:
            raise InputError(f'--goal is for robots, and "{target.name.name}" is a Gymnasium id.')
        target = replace(target, goal=tuple(checked_goal(target.robot, goal).tolist()))
    if settings.view:
        return _watch(target, policy, settings)
    extras: dict[str, Any] = {}
    if gif is not None:
        require_new(Path(gif))
    if settings.robustness:
        extras |= measure_robustness(target, policy.act, settings.episodes or ROBUSTNESS_EPISODES, settings.seed)
    if gif is not None:
        film_policy(target, path, settings.seed, Path(gif))
        extras["gif"] = str(gif)
    episodes = settings.episodes or (100 if target.robot else 10)
    with stage(f"playing {episodes} episodes"):
        result = asdict(score(target, policy.act, episodes, settings.seed)) | extras
    result["success_rate_interval"] = _interval(result["success_rate"], episodes)
    if settings.value:
        from servoloop.learn.critics.policy_evaluation import evaluate_values  # Only this needs torch.

        with stage("fitting V"):
            result |= evaluate_values(target, policy.act, min(episodes, MAX_AT_ONCE), settings.seed, settings.gamma)
    return result


def _watch(target: Target, policy: Policy, settings: EvalSettings) -> dict[str, Any]:
    """Until the window is closed, or the episodes that were asked for are over."""
    watched: list[WatchedEpisode] = []
    try:
        with deferred_signals() as stop, open_show(target, settings.seed) as show:
            for episode in islice(show.episodes(policy.act, stop), settings.episodes):
                watched.append(episode)
                say(f"episode {len(watched)}: {episode}")
    except ServoloopError as error:
        error.result = {} if isinstance(error, InputError) else _summary(watched)
        raise
    return _summary(watched)


def _summary(watched: Sequence[WatchedEpisode]) -> dict[str, Any]:
    """With the keys of any other `eval`. The figures are None if no episode came to its end."""
    returns = [each.total_reward for each in watched]
    judged = [each.success for each in watched if each.success is not None]
    success_rate = float(np.mean(judged)) if judged else None
    return {
        "return_mean": float(np.mean(returns)) if returns else None,
        "return_std": float(np.std(returns)) if returns else None,
        "success_rate": success_rate,
        "episodes": len(watched),
        "disturbed_episodes": sum(each.was_disturbed for each in watched),
        "success_rate_interval": _interval(success_rate, len(judged)),
    }


def _interval(success_rate: float | None, episodes: int) -> Sequence[float] | None:
    return None if success_rate is None else success_interval(round(success_rate * episodes), episodes)
