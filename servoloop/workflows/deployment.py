"""`deploy`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from servoloop.controller.log import Episode, summarise
from servoloop.controller.policy import Policy
from servoloop.core.errors import InputError
from servoloop.core.files import write_atomically
from servoloop.core.run import Run, new_folder
from servoloop.core.spec import MAX_RATE_HZ
from servoloop.core.steps import Phase
from servoloop.core.validation import Count, Positive, Table, merge, user_layers
from servoloop.workflows.session import Session, confirm, session
from servoloop.workflows.targets import target_of

DEFAULT_EPISODES = 10


class DeploySettings(Table):
    episodes: Count | None = None
    seconds: Positive | None = None
    shadow: bool = False
    rate: Annotated[float, Field(ge=1, le=MAX_RATE_HZ)] | None = None


def run_deploy(
    path: Path,
    port: str,
    flags: dict[str, Any],
    yes: bool,
    given: str | Path | None,
    out: str | Path | None,
    calibration: str | Path | None = None,
) -> dict[str, Any]:
    settings = merge(DeploySettings, user_layers(None, flags))
    policy = Policy.load(path)
    target = target_of(policy, path, given)
    if (robot := target.robot) is None:
        raise InputError(f'"{target.name.name}" is no robot, so {path} cannot be deployed to it.')
    policy.require(robot.meaning())
    if settings.rate and settings.rate != robot.spec.rate_hz:
        if not settings.shadow:
            raise InputError(f"{path} acts only at its own rate of {robot.spec.rate_hz:g} Hz. --rate needs --shadow.")
        robot = replace(robot, spec=robot.spec.model_copy(update={"rate_hz": settings.rate}))
    wanted = settings.episodes or (math.inf if settings.seconds else DEFAULT_EPISODES)
    seconds = settings.seconds or math.inf
    folder = new_folder(out, "deploy")
    confirm(port, yes or settings.shadow)
    episodes: list[Episode] = []

    def result(opened: Session) -> dict[str, Any]:
        return {**summarise(episodes), **opened.timing(), "fault": None}

    with session(robot, result) as opened:
        opened.connect(port, calibration)
        run = Run.create(folder, "deploy", target, settings.model_dump() | {"port": port})
        write_atomically(run.policy, policy.data)
        opened.record_into(run, is_new=True)
        loop = opened.take_control(arms=not settings.shadow)
        if settings.shadow:
            loop.shadow(policy.act, min(seconds, wanted * robot.spec.episode.seconds))
        while not settings.shadow and len(episodes) < wanted and loop.armed_s < seconds:
            if episode := loop.episode(policy.act, Phase.POLICY, policy.manifest.version, seconds - loop.armed_s):
                episodes.append(episode)
                opened.status.say(f"episode {loop.episodes_begun}: {episode}")
    return result(opened)
