"""`deploy`: runs a policy on a robot in real time, and records every step."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from servoloop.controller.drift import DriftDetector
from servoloop.controller.driver import NO_LIMIT_S, LocalDriver, Play
from servoloop.controller.leading.corrector import Corrector
from servoloop.controller.remote.driver import RemoteDriver
from servoloop.controller.steering.goal import Controls
from servoloop.controller.steering.keyboard import is_at_a_terminal
from servoloop.core.errors import InputError
from servoloop.core.goal import checked_goal
from servoloop.core.robot import Robot
from servoloop.core.spec import MAX_RATE_HZ
from servoloop.core.validation import Count, Positive, Table, merge, user_layers
from servoloop.formats.episodes import Episode, summarise_unaided
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.system.files import write_atomically
from servoloop.workflows.out_folder import new_folder
from servoloop.workflows.robot.finetune import run_finetune
from servoloop.workflows.robot.finetune_inputs import FinetuneInputs, check_inputs
from servoloop.workflows.session.control import take_control, take_remote_control
from servoloop.workflows.session.leader import check_leader_options, connect_with_leader, open_desk
from servoloop.workflows.session.mirror import open_mirror, require_mirror
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.port import Connection, confirm
from servoloop.workflows.session.port_names import is_emulator, port_setting
from servoloop.workflows.session.recording import record_into
from servoloop.workflows.session.session import Session, open_session
from servoloop.workflows.targets import load_for_robot, run_holding

DEFAULT_EPISODES = 10


class DeploySettings(Table):
    episodes: Count | None = None
    seconds: Positive | None = None
    learn: bool = False
    shadow: bool = False
    rate: Annotated[float, Field(ge=1, le=MAX_RATE_HZ)] | None = None
    random_goals: bool = False
    gamepad: str | None = None
    view: bool = False


@dataclass(frozen=True)
class DeployPlan:
    """Where the goals come from, and when to stop."""

    goal: list[float] | None
    """Held in every episode. Without it a person steers, or else the task draws them."""
    is_steered: bool
    is_endless: bool
    """An episode has no time limit, so that a walk is not broken up."""
    episodes: float
    seconds: float


def run_deploy(
    path: Path,
    connection: Connection,
    flags: dict[str, Any],
    given: str | Path | None,
    out: str | Path | None,
    goal: str | Sequence[float] | None = None,
) -> dict[str, Any]:
    settings = merge(DeploySettings, user_layers(None, flags))
    if settings.learn:
        inputs = _learning_inputs(path, settings, given, out)
        plan = plan_deploy(inputs.robot, settings, goal, connection)
        return run_finetune(inputs, connection, plan.episodes, plan.seconds, plan.goal, settings.view)
    if connection.via is not None and settings.shadow:
        raise InputError("--shadow does not go with --via. Run it on the robot's computer.")
    policy, target, robot = load_for_robot(path, given)
    plan = plan_deploy(robot, settings, goal, connection)
    if settings.rate and settings.rate != robot.spec.rate_hz:
        if not settings.shadow:
            raise InputError(f"{path} acts only at its own rate of {robot.spec.rate_hz:g} Hz. --rate needs --shadow.")
        robot = replace(robot, spec=robot.spec.model_copy(update={"rate_hz": settings.rate}))
    folder = new_folder(out, "deploy")
    check_leader_options(robot, connection)
    confirm(connection.port, connection.yes or settings.shadow, is_local=connection.via is None)
    played: list[Episode] = []
    drifts: list[int] = []

    def result(progress: SessionProgress) -> dict[str, Any]:
        finished = progress.loop.finished if progress.loop else played
        return {**summarise_unaided(finished), **progress.timing(), "drift": drifts, "fault": None}

    with open_session(robot, result) as session:
        port, leader = connect_with_leader(session, connection) if connection.via is None else (None, None)
        recorded = settings.model_dump() | {"port": port_setting(connection.port), "goal": plan.goal}
        run = Run.create(folder, "deploy", target, recorded)
        write_atomically(run.policy, policy.data)
        recorder = record_into(session, run, is_new=True)
        if settings.view:
            open_mirror(session, recorder)

        driver: LocalDriver | RemoteDriver
        if port:
            controls = _open_controls(session, plan, settings)  # Before the loop has real-time priority to pass on.
            person = Corrector(robot, open_desk(session, leader, recorder)) if leader else None
            driver = LocalDriver(
                take_control(session, port, recorder, not settings.shadow, person), robot.spec.period_s
            )
        else:
            assert connection.via is not None
            via, calibration = connection.via, connection.calibration
            driver = take_remote_control(session, recorder, via, target, connection.port, calibration)
            controls = _open_controls(session, plan, settings)  # After ssh has asked for its password.
        if controls:
            session.checks.append(lambda: driver.steer(controls.goal(), controls.asks_to_finish))

        if settings.shadow and (loop := session.progress.loop):
            loop.goal = None if plan.goal is None else np.array(plan.goal)
            loop.shadow(policy.act, min(plan.seconds, plan.episodes * robot.spec.episode.seconds))
        else:
            _play_episodes(driver, policy, plan, controls, played, drifts, session.status.say)
    return session.result()


def plan_deploy(
    robot: Robot, settings: DeploySettings, goal: str | Sequence[float] | None, connection: Connection
) -> DeployPlan:
    """A robot that can be steered follows drawn goals only where that cannot come as a surprise."""
    sources = {"--goal": goal is not None, "--random-goals": settings.random_goals, "--gamepad": settings.gamepad}
    if len(asked := [flag for flag, is_given in sources.items() if is_given]) > 1:
        raise InputError(f"{asked[0]} and {asked[1]} each say where the goal comes from. Give one.")
    if settings.gamepad:
        _require_gamepad(robot, settings)
    if settings.view:
        require_mirror(robot)
    held = None if goal is None else checked_goal(robot, goal).tolist()

    can_be_steered = bool(robot.task.goal_limits) and not (held is not None or settings.random_goals or settings.learn)
    has_a_driver = can_be_steered and (bool(settings.gamepad) or is_at_a_terminal())
    expects_motion = bool(settings.episodes) or settings.shadow or is_emulator(connection.port)
    is_steered = has_a_driver or (can_be_steered and not expects_motion)
    if connection.leader is not None and settings.shadow:
        raise InputError("--shadow never moves the robot, so it does not go with --leader.")
    if connection.leader is not None and is_steered:
        raise InputError(
            "--leader does not go with steering, which needs the same keys. Give --goal or --random-goals."
        )
    is_endless = has_a_driver and not (settings.episodes or settings.shadow)
    episodes = settings.episodes or (math.inf if settings.seconds or is_endless else DEFAULT_EPISODES)
    first_goal = [0.0] * len(robot.task.goals) if is_steered else held
    return DeployPlan(first_goal, is_steered, is_endless, episodes, settings.seconds or math.inf)


def _require_gamepad(robot: Robot, settings: DeploySettings) -> None:
    if settings.learn:
        raise InputError("--learn tries the policy on the task's own goals, or on --goal, so not with --gamepad.")
    if not robot.task.goal_limits:
        raise InputError(f"{robot.task.path} has no GOAL_LIMITS, so {robot.spec.name} cannot be steered.")
    path = Path(str(settings.gamepad))
    if not (path.is_char_device() or path.is_fifo()):
        raise InputError(f"{path} is no gamepad. Is it plugged in? Linux names the first one /dev/input/js0.")
    if not os.access(path, os.R_OK):
        raise InputError(f'cannot read the gamepad {path}. Add your user to the group "input".')


def _open_controls(session: Session, plan: DeployPlan, settings: DeploySettings) -> Controls | None:
    if not plan.is_steered:
        return None
    gamepad = Path(settings.gamepad) if settings.gamepad else None
    controls = Controls(session.robot, is_at_a_terminal(), gamepad, session.status.say)
    session.teardown.callback(controls.close)
    return controls


def _play_episodes(
    driver: LocalDriver | RemoteDriver,
    policy: Policy,
    plan: DeployPlan,
    controls: Controls | None,
    played: list[Episode],
    drifts: list[int],
    say: Callable[[str], None],
) -> None:
    """Until a limit is reached. Each episode is added to `played`, and its number to `drifts` if it shows a drift."""
    detector = DriftDetector()
    left_s = min(plan.seconds, NO_LIMIT_S)
    for number in itertools.count(1):
        if len(played) >= plan.episodes or left_s <= 0 or (controls and controls.asks_to_finish):
            return
        order = Play(
            number=number,
            seed=None,
            explores=False,
            scale=None,
            goal=plan.goal,
            act_within_s=left_s,
            armed_within_s=NO_LIMIT_S,
            waiting_counts=True,
            endless=plan.is_endless,
        )
        episode, used_s = driver.play(policy, order)
        left_s -= used_s
        if episode is None:
            continue
        played.append(episode)
        say(f"episode {number}: {episode}")
        if episode.is_trial and not plan.is_steered and detector.add(episode):  # Steered episodes are not alike.
            drifts.append(number)
            say("results have drifted: the robot may have changed. --learn would adapt to it")


def _learning_inputs(
    path: Path, settings: DeploySettings, given: str | Path | None, out: str | Path | None
) -> FinetuneInputs:
    if settings.shadow or settings.rate:
        raise InputError("--learn needs the robot to move at the policy's own rate, so not --shadow or --rate.")
    policy = Policy.load(path)
    run = run_holding(path)
    if not (run and run.checkpoint.exists() and Policy.load(run.policy).data == policy.data):
        raise InputError(f"--learn needs the critics too, and {path} has none. Give the policy.onnx of a run of train.")
    return check_inputs(run.folder, [], given, out, resume=False)
