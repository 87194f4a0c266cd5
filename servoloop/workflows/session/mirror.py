"""`deploy --view`: the loop's end of the mirror, which is a process that shows the robot and can do nothing to it."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.formats.log_row import LogRow
from servoloop.system.child import Child
from servoloop.system.ipc.mailbox import Mailbox
from servoloop.system.ipc.memory import memory_file
from servoloop.system.screen import require_screen
from servoloop.workflows.session.recording import RunRecorder
from servoloop.workflows.session.session import Session

MOST_ROWS_PER_S = 60
SHOWN_FIELDS = ("episode", "tick", "phase", "value", "age", "goal", "applied")
ELSEWHERE = "Run `deploy` on a computer with a screen and MuJoCo, and reach the robot with --via."


def require_mirror(robot: Robot) -> None:
    """Refuse what can be told before the robot's port is opened."""
    require_screen(ELSEWHERE)
    if not find_spec("mujoco"):
        raise InputError(f"--view needs MuJoCo, which the robot's install lacks. {ELSEWHERE}")
    _python()
    if not robot.has_model:
        raise InputError(f"--view shows the model, and {robot.folder / robot.spec.simulation.model} is missing.")


def open_mirror(session: Session, recorder: RunRecorder) -> None:
    """Wait for its window. Call it before the loop has real-time priority, which a child would inherit.

    Rows reach it through shared memory, which no reader can hold up. It is no supervised helper: its end stops nothing.
    """
    memory = memory_file("mirror")
    try:
        mailbox = Mailbox(memory)
        arguments = ("servoloop.sim.view.mirror", str(session.robot.folder), str(memory))
        child = Child("viewer", *arguments, shares=(memory,), python=_python())
    finally:
        os.close(memory)
    session.teardown.callback(child.close, 0.0)  # It has nothing to finish, and may be frozen.
    child.wait_until_ready(session.stop)
    ticks_per_row = -(-session.robot.spec.rate_hz // MOST_ROWS_PER_S)
    is_open = True

    def pass_on(row: LogRow) -> None:
        nonlocal is_open
        if not is_open or row.tick % ticks_per_row:
            return
        mailbox.put({name: getattr(row, name) for name in SHOWN_FIELDS})
        if child.process.poll() is not None:
            is_open = False
            what = child.failure() if child.process.returncode else "the viewer is closed"
            session.status.say(f"{what}. The robot goes on: Ctrl-C stops it")

    recorder.listeners.append(pass_on)


def _python() -> str:
    """What runs the mirror. On macOS, MuJoCo's viewer opens only under MuJoCo's own launcher."""
    if sys.platform != "darwin":
        return sys.executable
    launcher = shutil.which("mjpython", path=Path(sys.executable).parent) or shutil.which("mjpython")
    if launcher is None:
        raise InputError("on macOS, --view needs `mjpython`, which comes with MuJoCo, and it is not on the PATH.")
    return launcher
