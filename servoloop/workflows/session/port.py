"""Opens the robot's port, with the plant that speaks on it and the stop watchdog that shares it."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from servoloop.controller.stopping.watchdog import StopWatchdog
from servoloop.core.errors import InputError
from servoloop.core.plant import Plant, SerialPlant
from servoloop.core.robot import Robot
from servoloop.hardware.buses import bus_type, open_plant, require_bus
from servoloop.hardware.calibration.file import Calibration, find_calibration
from servoloop.hardware.wire import SerialWire
from servoloop.system.child import Child
from servoloop.workflows.session.session import Session

EMULATOR = "emulator"
EMULATOR_CLOSE_S = 2.0
NOT_CALIBRATED = (
    "a servo robot is not armed until its signs and zeros are confirmed. Run `servoloop calibrate`, "
    'and pass its file, or LeRobot\'s, as --calibration, or name it as "bus.calibration" in the robot file'
)


@dataclass(frozen=True)
class Connection:
    """The options of a command that say how to reach the robot."""

    port: str
    yes: bool = False
    calibration: str | Path | None = None
    via: str | None = None


@dataclass(frozen=True)
class OpenPort:
    """A serial device that other programs are kept off. The watchdog lets them back in if this process is killed."""

    wire: SerialWire
    watchdog: StopWatchdog


@dataclass(frozen=True)
class ConnectedPort:
    """An open port on which the robot has answered. Nothing is armed."""

    port: OpenPort
    plant: SerialPlant
    lacks_calibration: bool


def connect(session: Session, name: str, calibration_file: str | Path | None) -> ConnectedPort:
    """Open the port for the rest of the session, and greet the robot."""
    robot = session.robot
    calibration = calibration_for(robot, name, calibration_file)
    port = session.teardown.enter_context(open_port(session, find_device(session, name)))
    plant = open_plant(robot.spec, port.wire, session.clock, session.stop.check, calibration)
    for note in plant.notes:
        session.status.say(f"note: {note}")
    return ConnectedPort(port, plant, needs_calibration(robot, name, calibration))


def find_device(session: Session, name: str) -> str:
    """The serial device that a port's name stands for. If it names the emulator, this starts one."""
    require_bus(session.robot.spec.bus.kind)
    if not is_emulator(name):
        return name
    _, _, preset = name.partition(":")
    emulator = Child(EMULATOR, "servoloop.emulator", session.robot.folder, preset)
    session.teardown.callback(emulator.close, EMULATOR_CLOSE_S)
    return emulator.wait_until_ready(session.stop)


@contextmanager
def open_port(session: Session, device: str) -> Iterator[OpenPort]:
    spec = session.robot.spec
    with closing(SerialWire(device, spec.bus.baud)) as wire, closing(StopWatchdog(spec, wire)) as watchdog:
        session.before_teardown.enter_context(watchdog.on_duty(session.stop))
        yield OpenPort(wire, watchdog)


def watched(session: Session, port: OpenPort, plant: Plant) -> Plant:
    """The plant as it must be driven: the watchdog stops it if this process sticks or dies."""
    port.watchdog.child.wait_until_ready(session.stop)
    session.checks.append(port.watchdog.child.check)
    return port.watchdog.watch(plant, session.result)


def is_emulator(name: str) -> bool:
    return name == EMULATOR or name.startswith(f"{EMULATOR}:")


def calibration_for(robot: Robot, name: str, given: str | Path | None) -> Calibration | None:
    """The file that the robot file names describes the owner's build, which the emulator is not."""
    if is_emulator(name) and given is None:
        return None
    return find_calibration(robot, given)


def needs_calibration(robot: Robot, name: str, calibration: Calibration | None) -> bool:
    """A servo's zero and direction depend on how it was fitted, and no reading shows a wrong one."""
    return bus_type(robot.spec.bus.kind).needs_calibration and calibration is None and not is_emulator(name)


def confirm(name: str, yes: bool, is_local: bool = True) -> None:
    """Ask before the port is opened, because opening it resets many boards, and with them the encoders' zero."""
    if yes or is_emulator(name):
        return
    if is_local and not Path(name).exists():
        raise InputError(f"cannot open the port {name}: it does not exist. Is the board plugged in?")
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on. Pass --yes if the robot is clear and at its start pose.")
    question = f"The robot on {name} will move. Is it clear, and at its start pose? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("not confirmed, so nothing was armed.")
