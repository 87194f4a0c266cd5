"""`agent`: the robot's end of `--via`. It needs only the lean install, and keeps a whole log of its own."""

import base64
import os
import tempfile
from collections import deque
from dataclasses import asdict
from pathlib import Path
from typing import Any

from servoloop.controller.driver import LocalDriver, Play
from servoloop.controller.remote.driver import OPENING_S, PROTOCOL
from servoloop.controller.remote.message_stream import BEAT_S, SILENCE_S, MessageStream
from servoloop.core.errors import InputError, ServoloopError
from servoloop.core.robot import Robot
from servoloop.core.target import Target, TargetName
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run, new_folder
from servoloop.workflows.session.session import session


class _StoppedByLearner(ServoloopError):
    pass


def run_agent() -> dict[str, Any]:
    stream = MessageStream(0, os.dup(1), "the learner's computer")
    os.dup2(2, 1)
    try:
        while not (first := stream.receive(BEAT_S, OPENING_S)):
            pass
        if first[0].get("protocol") != PROTOCOL:
            raise InputError("the two computers have different versions of servoloop. Install the same on both.")
        with tempfile.TemporaryDirectory() as folder:
            _serve(stream, first[0], Path(folder))
    except ServoloopError as error:
        timing = {key: value for key, value in error.result.items() if key != "fault"}
        failure = {} if isinstance(error, _StoppedByLearner) else {"error": str(error), "code": error.exit_code}
        stream.send(timing=timing, **failure)
        stream.flush(SILENCE_S)
    return {}


def _serve(stream: MessageStream, opening: dict[str, Any], folder: Path) -> None:
    calibration = {"calibration.json": opening["calibration"]} if opening["calibration"] else {}
    for name, text in ({f"robot/{name}": text for name, text in opening["files"].items()} | calibration).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(base64.b64decode(text))
    robot, orders = Robot.load(folder / "robot"), deque[dict[str, Any]]()

    def listen() -> None:
        orders.extend(stream.receive(0))
        if any("stop" in order for order in orders):
            raise _StoppedByLearner("stopped by the learner's computer")

    with session(robot, lambda opened: opened.timing()) as opened:
        opened.connect(opening["port"], folder / "calibration.json" if calibration else None)
        target = Target(TargetName.model_validate(opening["target"]), robot)
        run = Run.create(new_folder(None, "agent"), "deploy", target, {"port": opening["port"]})
        opened.record_into(run, is_new=True)
        driver = LocalDriver(opened.take_control(), robot.spec.period_s)
        opened.listeners.append(lambda row: stream.send(row=vars(row)))
        opened.checks.append(listen)
        stream.send(opened=[f"the robot's computer keeps its own log in {run.folder.resolve()}"])
        while True:
            driver.rest(until=lambda: bool(orders))
            order = orders.popleft()
            policy = Policy(base64.b64decode(order["policy"]), "the policy that was sent")
            policy.require(robot)
            episode, armed_s = driver.play(policy, Play.model_validate(order["play"]))
            stream.send(played=[episode and asdict(episode), armed_s], timing=opened.timing())
