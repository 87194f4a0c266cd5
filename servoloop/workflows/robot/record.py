"""`record`: the robot follows a leader arm, and each demonstration is kept or dropped."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from servoloop.controller.leading.demonstrator import Demonstrator
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.validation import Count, Positive, Seed, Table, merge, user_layers
from servoloop.formats.episodes import summarise
from servoloop.formats.run import Run
from servoloop.robots import find_robot, find_target
from servoloop.workflows.out_folder import new_folder
from servoloop.workflows.robot.deploy import DEFAULT_EPISODES
from servoloop.workflows.session.control import take_control
from servoloop.workflows.session.leader import check_leader_options, connect_with_leader, open_desk
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.port import Connection, confirm
from servoloop.workflows.session.port_names import port_setting
from servoloop.workflows.session.recording import record_into
from servoloop.workflows.session.session import open_session


class RecordSettings(Table):
    episodes: Count | None = None
    episode_seconds: Annotated[Positive, Field(le=3600)] | None = None
    seed: Seed | None = None


def run_record(
    name: str | Path, connection: Connection, flags: dict[str, Any], out: str | Path | None
) -> dict[str, Any]:
    settings = merge(RecordSettings, user_layers(None, flags))
    target = find_target(name)
    robot = _with_episode_seconds(target.robot or find_robot(name), settings.episode_seconds)
    check_leader_options(robot, connection)
    folder = new_folder(out, "record")
    confirm(connection.port, connection.yes)
    person: Demonstrator | None = None

    def result(progress: SessionProgress) -> dict[str, Any]:
        kept, dropped = (person.kept, person.dropped) if person else ([], 0)
        return {**summarise(kept), "dropped": dropped, **progress.timing(), "fault": None}

    with open_session(robot, result) as session:
        port, leader = connect_with_leader(session, connection)
        assert leader is not None
        recorded = settings.model_dump() | {"port": port_setting(connection.port), "leader": connection.leader}
        recorder = record_into(session, Run.create(folder, "record", target, recorded), is_new=True)
        person = Demonstrator(robot, open_desk(session, leader, recorder))
        loop = take_control(session, port, recorder, person=person)
        loop.rng = np.random.default_rng(settings.seed)
        person.demonstrate(loop, settings.episodes or (math.inf if person.waits_for_keys else DEFAULT_EPISODES))
    return session.result()


def _with_episode_seconds(robot: Robot, seconds: float | None) -> Robot:
    if seconds is None:
        return robot
    if seconds < (hold_s := robot.spec.episode.hold_s):
        raise InputError(f'--episode-seconds must be at least "episode.hold_s", which is {hold_s:g}.')
    episode = robot.spec.episode.model_copy(update={"seconds": seconds})
    return replace(robot, spec=robot.spec.model_copy(update={"episode": episode}))
