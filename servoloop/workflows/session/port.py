"""Opens the robot's devices, with the plant that speaks to them and the stop watchdog that shares their ports."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from servoloop.controller.stopping.watchdog import StopWatchdog
from servoloop.core.errors import InputError
from servoloop.core.plant import Plant, SerialPlant
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.spec.devices import MAIN_BUS
from servoloop.hardware.buses import STAND_IN_KIND, bus_type, require_bus
from servoloop.hardware.calibration.file import Calibration, find_calibration, lacks_zeros
from servoloop.hardware.joined import about, open_devices
from servoloop.hardware.sensors.stream import Stream
from servoloop.hardware.serial_wire import SerialWire
from servoloop.hardware.stand_in import generator
from servoloop.hardware.stand_in.messages import STAND_IN
from servoloop.system.child import Child
from servoloop.workflows.session.port_names import (
    EMULATOR,
    LEADER_PORT,
    Ports,
    assign_ports,
    is_emulator,
    named_ports,
    require_ports,
)
from servoloop.workflows.session.session import Session

EMULATOR_CLOSE_S = 2.0
NOT_CALIBRATED = (
    "a servo robot is not armed until its signs and zeros are confirmed. Run `servoloop calibrate`, "
    'and pass its file, or LeRobot\'s, as --calibration, or name it as "bus.calibration" in the robot file'
)
STATED_ZEROS = (
    "no calibration was given, so zeros and signs are as the robot file states them. "
    "If your build has offsets of its own, or a sensor that is mounted otherwise, pass its file as --calibration"
)


@dataclass(frozen=True)
class Connection:
    """The options of a command that say how to reach the robot."""

    port: Ports
    yes: bool = False
    calibration: str | Path | None = None
    via: str | None = None
    leader: str | None = None
    leader_calibration: str | Path | None = None


@dataclass(frozen=True)
class OpenPort:
    """Serial ports that other programs are kept off. The watchdog lets them back in if this process is killed."""

    wires: dict[str, SerialWire]
    """By device."""
    watchdog: StopWatchdog

    @property
    def wire(self) -> SerialWire:
        return self.wires[MAIN_BUS]


@dataclass(frozen=True)
class ConnectedPort:
    """A robot each of whose devices has answered. Nothing is armed."""

    port: OpenPort
    plant: SerialPlant
    streams: list[Stream]
    lacks_calibration: bool


def connect(
    session: Session,
    ports: Ports,
    calibration_file: str | Path | None,
    paths: Mapping[str, str] | None = None,
    before_greeting: Callable[[OpenPort], None] = lambda _: None,
) -> ConnectedPort:
    """Open the ports and start the Python devices for the rest of the session, and greet the robot.

    `paths` is what `find_ports` gave, if it has been called already.
    """
    robot, check = session.robot, session.stop.check
    calibration = calibration_for(robot, ports, calibration_file)
    paths = find_ports(session, ports) if paths is None else paths
    require_ports(robot.spec, paths)
    streams = {name: start_stream(session, name, paths.get(name)) for name in robot.spec.python_devices}
    for stream in streams.values():  # Before any port is opened, so that no board waits, reset, for a slow camera.
        stream.wait_until_ready(check)
    spec = with_stand_ins(robot.spec, paths)
    port = session.teardown.enter_context(_open_ports(session, spec, paths))
    before_greeting(port)
    plant = open_devices(spec, port.wires, streams, session.clock, check, calibration)
    for note in [*plant.notes, *[STATED_ZEROS] * trusts_stated_zeros(robot, ports, calibration)]:
        session.status.say(f"note: {note}")
    return ConnectedPort(port, plant, list(streams.values()), needs_calibration(robot, ports, calibration))


def find_ports(session: Session, ports: Ports, leader: str = "") -> dict[str, str]:
    """The port of each device that has been given one. If the options name the emulator, this starts it.

    If `leader` names the emulator too, its port is under LEADER_PORT.
    """
    spec = session.robot.spec
    assigned = assign_ports(spec, ports)
    for bus in spec.buses.values():
        require_bus(bus.kind)
    if not is_emulator(ports):
        return assigned
    _, _, preset = assigned[MAIN_BUS].partition(":")
    script = [leader.partition(":")[2]] if is_emulator(leader) else []
    emulator = Child(EMULATOR, "servoloop.emulator", session.robot.folder, preset, *script)
    session.teardown.callback(emulator.close, EMULATOR_CLOSE_S)
    served = json.loads(emulator.wait_until_ready(session.stop))
    return assign_ports(spec, served["ports"]) | ({LEADER_PORT: served["leader"]} if script else {})


def find_device(session: Session, ports: Ports) -> str:
    """The port of `[bus]`, for a command that needs no other."""
    paths = find_ports(session, ports)
    require_ports(session.robot.spec.part(MAIN_BUS), paths)
    return paths[MAIN_BUS]


def start_stream(session: Session, name: str, port: str | None) -> Stream:
    """Start a Python device for the rest of the session. With a port, the emulator stands in for its file."""
    robot = session.robot
    if port:
        stream = Stream(robot.spec, name, Path(generator.__file__), "stream", [port.removeprefix(STAND_IN)])
    else:
        file, function = robot.spec.devices[name].file_and_function
        stream = Stream(robot.spec, name, robot.folder / file, function)
    session.teardown.callback(stream.close)
    return stream


def with_stand_ins(spec: RobotSpec, paths: Mapping[str, str]) -> RobotSpec:
    """The robot as it is on these ports: another package's bus may have the emulator's stand-in in its place."""
    for name in spec.buses:
        if paths.get(name, "").startswith(STAND_IN):
            spec = spec.with_bus(name, kind=STAND_IN_KIND)
    return spec


def open_port(session: Session, path: str, device: str = MAIN_BUS) -> AbstractContextManager[OpenPort]:
    """One device's port alone, as if that device's part were the whole robot."""
    spec = with_stand_ins(session.robot.spec, {device: path})
    return _open_ports(session, spec.part(device), {MAIN_BUS: path})


@contextmanager
def _open_ports(session: Session, spec: RobotSpec, paths: Mapping[str, str]) -> Iterator[OpenPort]:
    with ExitStack() as stack:
        wires = {}
        for name, bus in spec.buses.items():
            try:
                wires[name] = stack.enter_context(closing(SerialWire(paths[name].removeprefix(STAND_IN), bus.baud)))
            except InputError as error:
                raise InputError(about(name, error)) from error
        watchdog = stack.enter_context(closing(StopWatchdog(spec, wires)))
        session.before_teardown.enter_context(watchdog.on_duty(session.stop))
        yield OpenPort(wires, watchdog)


def watched(session: Session, port: OpenPort, plant: Plant) -> Plant:
    """The plant as it must be driven: the watchdog stops it if this process sticks or dies."""
    port.watchdog.child.wait_until_ready(session.stop)
    session.checks.append(port.watchdog.child.check)
    return port.watchdog.watch(plant, session.result)


def calibration_for(robot: Robot, ports: Ports, given: str | Path | None) -> Calibration | None:
    """The file that the robot file names describes the owner's build, which the emulator is not."""
    if is_emulator(ports) and given is None:
        return None
    return find_calibration(robot, given)


def needs_calibration(robot: Robot, ports: Ports, calibration: Calibration | None) -> bool:
    """A servo's zero and direction depend on how it was fitted, and no reading shows a wrong one."""
    return _has_uncalibrated_servos(robot, ports, calibration) and lacks_zeros(robot.spec)


def trusts_stated_zeros(robot: Robot, ports: Ports, calibration: Calibration | None) -> bool:
    """Whether servos are armed with no calibration, because the robot file states each one's zero."""
    return _has_uncalibrated_servos(robot, ports, calibration) and not lacks_zeros(robot.spec)


def _has_uncalibrated_servos(robot: Robot, ports: Ports, calibration: Calibration | None) -> bool:
    has_servos = any(bus_type(bus.kind).needs_calibration for bus in robot.spec.buses.values())
    return has_servos and calibration is None and not is_emulator(ports)


def confirm(ports: Ports, yes: bool, is_local: bool = True) -> None:
    """Ask before the port is opened, because opening it resets many boards, and with them the encoders' zero."""
    paths = [port.removeprefix(STAND_IN) for _, port in named_ports(ports)]
    if yes or any(map(is_emulator, paths)):  # The emulator beside a real port is refused before either is opened.
        return
    for path in paths:
        if is_local and not Path(path).exists():
            raise InputError(f"cannot open the port {path}: it does not exist. Is the board plugged in?")
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on. Pass --yes if the robot is clear and at its start pose.")
    question = f"The robot on {', '.join(paths)} will move. Is it clear, and at its start pose? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("not confirmed, so nothing was armed.")
