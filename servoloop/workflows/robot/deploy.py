"""`deploy`."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from servoloop.controller.drift import DriftDetector
from servoloop.core.errors import InputError
from servoloop.core.spec import MAX_RATE_HZ
from servoloop.core.validation import Count, Positive, Table, merge, user_layers
from servoloop.formats.episodes import summarise
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run, new_folder
from servoloop.system.files import write_atomically
from servoloop.workflows.robot.finetune import Finetuning
from servoloop.workflows.session.session import Connection, Session, confirm, session
from servoloop.workflows.targets import load_for_robot, run_holding

DEFAULT_EPISODES = 10


class DeploySettings(Table):
    episodes: Count | None = None
    seconds: Positive | None = None
    learn: bool = False
    shadow: bool = False
    rate: Annotated[float, Field(ge=1, le=MAX_RATE_HZ)] | None = None


def run_deploy(
    path: Path, connection: Connection, flags: dict[str, Any], given: str | Path | None, out: str | Path | None
) -> dict[str, Any]:
    settings = merge(DeploySettings, user_layers(None, flags))
    wanted = settings.episodes or (math.inf if settings.seconds else DEFAULT_EPISODES)
    if settings.learn:
        return _learning(path, settings, given, out).run(connection, wanted, settings.seconds or math.inf)
    if connection.via is not None:
        raise InputError("--via is for --learn. To deploy without learning, run `deploy` on the robot's computer.")
    policy, target, robot = load_for_robot(path, given)
    if settings.rate and settings.rate != robot.spec.rate_hz:
        if not settings.shadow:
            raise InputError(f"{path} acts only at its own rate of {robot.spec.rate_hz:g} Hz. --rate needs --shadow.")
        robot = replace(robot, spec=robot.spec.model_copy(update={"rate_hz": settings.rate}))
    seconds = settings.seconds or math.inf
    folder = new_folder(out, "deploy")
    confirm(connection.port, connection.yes or settings.shadow)
    drifts: list[int] = []
    detector = DriftDetector()

    def result(opened: Session) -> dict[str, Any]:
        return {
            **summarise(opened.loop.finished if opened.loop else []),
            **opened.timing(),
            "drift": drifts,
            "fault": None,
        }

    with session(robot, result) as opened:
        opened.connect(connection.port, connection.calibration)
        run = Run.create(folder, "deploy", target, settings.model_dump() | {"port": connection.port})
        write_atomically(run.policy, policy.data)
        opened.record_into(run, is_new=True)
        loop = opened.take_control(arms=not settings.shadow)
        if settings.shadow:
            loop.shadow(policy.act, min(seconds, wanted * robot.spec.episode.seconds))
        while not settings.shadow and len(loop.finished) < wanted:
            if (left_s := seconds - loop.ticks.armed_s - loop.waited_s) <= 0:
                break
            if episode := loop.episode(policy.act, Phase.POLICY, policy.manifest.version, ends_within_s=left_s):
                opened.status.say(f"episode {loop.ticks.episodes_begun}: {episode}")
                if detector.add(episode):
                    drifts.append(loop.ticks.episodes_begun)
                    opened.status.say("results have drifted: the robot may have changed. --learn would adapt to it")
    return result(opened)


def _learning(path: Path, settings: DeploySettings, given: str | Path | None, out: str | Path | None) -> Finetuning:
    if settings.shadow or settings.rate:
        raise InputError("--learn needs the robot to move at the policy's own rate, so not --shadow or --rate.")
    policy = Policy.load(path)
    run = run_holding(path)
    if not (run and run.checkpoint.exists() and Policy.load(run.policy).data == policy.data):
        raise InputError(f"--learn needs the critics too, and {path} has none. Give the policy.onnx of a run of train.")
    return Finetuning(run.folder, [], given, out, False)
