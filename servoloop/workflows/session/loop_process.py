"""The process in which the loop runs for `running` and RealRobotEnv, where the user's program cannot delay it."""

import json
import os
import signal
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from servoloop.controller.loop import Loop
from servoloop.controller.stepped_episode import SteppedEpisode
from servoloop.core.arrays import Array
from servoloop.core.errors import Fault, ServoloopError
from servoloop.core.target import Target
from servoloop.formats.log_row import LogRow, Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.robots import find_target
from servoloop.system.child import Parent, run_child
from servoloop.system.files import write_atomically
from servoloop.system.ipc import hard_exit
from servoloop.system.ipc.mailbox import Mailbox
from servoloop.system.ipc.signal_log import SignalReader
from servoloop.system.ipc.suspension import SuspensionWatch
from servoloop.workflows.session.background import LoopOptions
from servoloop.workflows.session.control import take_control
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.port import connect
from servoloop.workflows.session.port_names import port_setting
from servoloop.workflows.session.recording import record_into
from servoloop.workflows.session.session import Session, open_session
from servoloop.workflows.targets import load_for_robot


class Program:
    """The user's program, as the loop sees it."""

    def __init__(self, parent: Parent, signals: int) -> None:
        self._parent, self._signals = parent, SignalReader(signals)
        self._suspension = SuspensionWatch(parent.pid)
        self.orders: deque[dict[str, Any]] = deque()
        self.is_leaving = False

    def tell(self, **message: Any) -> None:
        """The loop says only one thing to each order, so the pipe never fills."""
        self._parent.say(json.dumps(message))

    def listen(self, wait_s: float = 0.0) -> None:
        lines = self._parent.listen(wait_s)
        self.orders.extend(map(json.loads, lines or []))
        self.is_leaving = lines is None and self._parent.is_done
        if lines is None and not (self.is_leaving and self._parent.is_alive):
            raise Fault("the program ended without closing the robot")

    def check(self, session: Session) -> None:
        """A program that cannot act on what the robot does must not leave it moving."""
        session.stop.number = session.stop.number or self._signals.stopping_signal()
        session.stop.check()
        self.listen()
        if self._suspension.is_suspended():
            session.stop.check()  # Ctrl-Z reaches both processes.
            raise Fault("the program was suspended, so the robot was stopped")
        if session.progress.loop and self.is_leaving:
            session.progress.loop.leaving = True


def serve(parent: Parent, options_json: str) -> None:
    options = LoopOptions.model_validate_json(options_json)
    policy = None
    program = Program(parent, options.descriptors["signals"])
    given = options.target.given() if options.target else None
    if options.policy is not None:
        policy, target, _ = load_for_robot(Path(options.policy), given)
    else:
        target = find_target(given or "")
    hard_exit.result_descriptor = parent.descriptor
    parent.ready()
    try:
        while not (program.orders or program.is_leaving):
            program.listen(1.0)
        if program.orders:
            program.orders.popleft()
            _run_session(program, options, target, policy, os.getpgid(parent.pid))
    except ServoloopError as error:
        program.tell(**error.result, error=str(error), code=error.exit_code)
    else:
        program.tell(error=None)


def _run_session(program: Program, options: LoopOptions, target: Target, policy: Policy | None, group: int) -> None:
    assert target.robot
    with open_session(target.robot, SessionProgress.timing) as session:
        # In the program's process group, Ctrl-C and Ctrl-Z come straight here, whatever the program makes of them.
        with suppress(OSError):
            os.setpgid(0, group)
        session.checks.append(lambda: program.check(session))
        port = connect(session, options.port, options.calibration)
        run = Run.create(Path(options.out), "deploy", target, {"port": port_setting(options.port)})
        if policy:
            write_atomically(run.policy, policy.data)
        recorder = record_into(session, run, is_new=True)
        loop = take_control(session, port, recorder)
        loop.leaving = program.is_leaving
        program.tell(opened=True)
        if policy:
            _drive(session, loop, policy, options)
        else:
            _serve_episodes(session, loop, program)


def _drive(session: Session, loop: Loop, policy: Policy, options: LoopOptions) -> None:
    """Run the policy with no time limit, taking goals from the program and giving it readings."""
    goals = Mailbox(options.descriptors["goal"])
    state = Mailbox(options.descriptors["state"])
    reached: list[float] | None = None

    def note_goal_reached(row: LogRow, _obs: Array) -> None:
        nonlocal reached
        reached = row.goal if loop.on_target and not row.ended else None

    def exchange() -> None:
        loop.goal = np.array(goals.newest() or options.goal)
        if loop.ticks.steps:
            state.put({"values": loop.ticks.readings.values[0].tolist(), "reached": reached})

    session.checks.append(exchange)
    loop.endless = True
    if loop.episode(policy.act, Phase.POLICY, policy.manifest.version, watch=note_goal_reached, settle=policy.act):
        raise Fault(f"{session.robot.spec.name} left its task's range, and was brought to rest")


def _serve_episodes(session: Session, loop: Loop, program: Program) -> None:
    while True:
        loop.ticks.wait_disarmed(until=lambda: bool(program.orders) or program.is_leaving)
        if program.is_leaving:
            return
        order = program.orders.popleft()
        if "seed" in order:  # Any other is an action that came too late.
            SteppedEpisode(loop, session.robot, session.clock, program, order["episode"]).play(order["seed"])


if __name__ == "__main__":
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Once the session is over, there is still its end to report.
    run_child(serve)
