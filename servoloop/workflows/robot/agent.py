"""`agent`: the robot's end of `--via`. It needs only the lean install, and keeps a whole log of its own."""

import base64
import os
import tempfile
import time
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from servoloop.controller.driver import LocalDriver, Play
from servoloop.controller.remote.driver import OPENING_S, PROTOCOL
from servoloop.controller.remote.message_stream import BEAT_S, SILENCE_S, MessageStream
from servoloop.controller.steering.goal import SteeredGoal
from servoloop.core.errors import InputError, ServoloopError
from servoloop.core.robot import Robot
from servoloop.core.target import Target, TargetName
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.workflows.out_folder import new_folder
from servoloop.workflows.session.control import take_control
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.port import connect
from servoloop.workflows.session.port_names import port_setting
from servoloop.workflows.session.recording import record_into
from servoloop.workflows.session.session import open_session


class _StoppedByLearner(ServoloopError):
    pass


def run_agent() -> dict[str, Any]:
    stream = MessageStream(0, os.dup(1), "the learner's computer")
    os.dup2(2, 1)
    try:
        messages: list[dict[str, Any]] = []
        while not messages:
            messages = stream.receive(BEAT_S, OPENING_S)
        opening = messages[0]
        if opening.get("protocol") != PROTOCOL:
            raise InputError("the two computers have different versions of servoloop. Install the same on both.")
        with tempfile.TemporaryDirectory() as folder:
            _serve(stream, opening, Path(folder))
    except ServoloopError as error:
        timing = {key: value for key, value in error.result.items() if key != "fault"}
        failure = {} if isinstance(error, _StoppedByLearner) else {"error": str(error), "code": error.exit_code}
        stream.send(timing=timing, **failure)
        stream.flush(SILENCE_S)
    return {}


def _serve(stream: MessageStream, opening: dict[str, Any], folder: Path) -> None:
    """Play the episodes that the learner's computer orders, until it says to stop."""
    for name, encoded in opening["files"].items():
        _write_decoded(folder / "robot" / name, encoded)
    calibration = None
    if opening["calibration"]:
        calibration = folder / "calibration.json"
        _write_decoded(calibration, opening["calibration"])
    robot = Robot.load(folder / "robot")
    orders: deque[dict[str, Any]] = deque()
    steered = SteeredGoal(len(robot.task.goals))
    steering: dict[str, Any] = {}
    """The newest message of a person who steers."""

    def listen() -> None:
        for message in stream.receive(0):
            if "stop" in message:
                raise _StoppedByLearner("stopped by the learner's computer")
            if "steer" in message:
                steering.update(message)
                steered.renew(np.array(message["steer"]), time.monotonic())
            else:
                orders.append(message)
        if steering:
            driver.steer(steered.current(), steering["finish"])

    with open_session(robot, SessionProgress.timing) as session:
        port = connect(session, opening["port"], calibration)
        target = Target(TargetName.model_validate(opening["target"]), robot)
        run = Run.create(new_folder(None, "agent"), "deploy", target, {"port": port_setting(opening["port"])})
        recorder = record_into(session, run, is_new=True)
        driver = LocalDriver(take_control(session, port, recorder), robot.spec.period_s)
        recorder.listeners.append(lambda row: stream.send(row=vars(row)))
        session.checks.append(listen)
        stream.send(opened=[f"the robot's computer keeps its own log in {run.folder.resolve()}"])
        while True:
            driver.wait_disarmed(until=lambda: bool(orders))
            order = orders.popleft()
            if "policy" in order:  # It comes before the first episode, and again only if it changes.
                policy = Policy(base64.b64decode(order["policy"]), "the policy that was sent")
                policy.require(robot)
                stream.send(loaded=True)
                continue
            episode, armed_s = driver.play(policy, Play.model_validate(order["play"]))
            stream.send(played=[asdict(episode) if episode else None, armed_s], timing=session.progress.timing())


def _write_decoded(path: Path, encoded: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(base64.b64decode(encoded))
