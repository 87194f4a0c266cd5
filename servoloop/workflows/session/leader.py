"""Opens the leader arm, makes sure that it is not the robot, and sets a person's desk up for the loop."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from servoloop.controller.leading.keys import ScriptConsole, StandardInput
from servoloop.controller.leading.person import Desk
from servoloop.core.errors import InputError
from servoloop.core.plant import PlantFault
from servoloop.core.robot import Robot
from servoloop.hardware.calibration.file import Calibration, ServoCalibration, load_calibration
from servoloop.hardware.calibration.stops import model_file
from servoloop.hardware.joined import about
from servoloop.hardware.leader.arm import Leader, survey_leader
from servoloop.hardware.leader.swap import (
    MOVE_PATIENCE_S,
    ServosOnABus,
    SwapSign,
    first_to_move,
    holding_joints,
    sign_of_a_swap,
)
from servoloop.hardware.leader.wiring import LeaderWiring, Registers, stored_calibration
from servoloop.hardware.serial_wire import SerialWire
from servoloop.hardware.servos.bus import PROTOCOLS, RegisterValues, ServoBus
from servoloop.hardware.servos.survey import problems, survey_ids
from servoloop.hardware.stand_in.messages import STAND_IN
from servoloop.hardware.wire import Wire
from servoloop.workflows.session.port import ConnectedPort, Connection, OpenPort, calibration_for, connect, find_ports
from servoloop.workflows.session.port_names import LEADER_PORT, is_emulator, named_ports
from servoloop.workflows.session.recording import RunRecorder
from servoloop.workflows.session.session import Session

SWAPPED = "--port and --leader are swapped: {reason}. Exchange them. Nothing was written to either arm."


@dataclass(frozen=True)
class ConnectedLeader:
    leader: Leader
    script: ScriptConsole | None


def check_leader_options(robot: Robot, connection: Connection) -> Calibration | None:
    """Refuse all that is wrong before any port is opened. Returns the leader's calibration, if a file was given."""
    port, file = connection.leader, connection.leader_calibration
    if port is None:
        if file is not None:
            raise InputError("--leader-calibration goes with --leader.")
        return None
    if connection.via is not None:
        raise InputError("--leader does not go with --via. Plug both arms into one computer, and run this there.")
    wiring = LeaderWiring.of(robot.spec)
    if not port:
        raise InputError("--leader names no port.")
    if is_emulator(port) and not is_emulator(connection.port):
        raise InputError("--leader emulator moves only an emulated robot. Give --port emulator too.")
    if not is_emulator(port):
        path, _ = _split(port)
        if not Path(path).exists():
            raise InputError(f"cannot open the leader's port {path}: it does not exist. Is the leader plugged in?")
        if os.path.realpath(path) in (os.path.realpath(each) for _, each in named_ports(connection.port)):
            raise InputError(f"--port and --leader are the same port, {path}. Each arm has its own.")
    if file is not None and not wiring.is_like_the_robot:
        raise InputError(f"the leader of {robot.spec.name} takes no calibration: the robot follows only its motion.")
    return None if file is None else load_calibration(robot.spec, Path(file).expanduser(), model_file(robot))


def connect_with_leader(session: Session, connection: Connection) -> tuple[ConnectedPort, ConnectedLeader | None]:
    """As `connect`. With a leader, the two arms are told apart first, by reading alone."""
    if connection.leader is None:
        return connect(session, connection.port, connection.calibration), None
    robot, spec = session.robot, session.robot.spec
    leader_file = check_leader_options(robot, connection)
    robot_file = calibration_for(robot, connection.port, connection.calibration)
    wiring = LeaderWiring.of(spec)
    paths = find_ports(session, connection.port, connection.leader)
    path, console = _split(paths.pop(LEADER_PORT, connection.leader))
    wire = _open_alone(session, path, wiring.baud)
    found = survey_leader(spec, wiring, wire, session.clock, session.stop.check)

    def tell_apart(opened: OpenPort) -> None:
        if wiring.is_like_the_robot and not is_emulator(connection.port):
            buses, on_port = _survey_robot(session, opened)
            sign = sign_of_a_swap(spec, {servo: on_port[servo] for servo in found}, found, robot_file, leader_file)
            leader_bus = ServoBus(wiring.protocol, wire, session.clock, wiring.baud)
            _settle_doubt(session, sign, connection.yes, buses, (leader_bus, wiring.ids))
        if holding := holding_joints(spec, found):
            raise InputError(
                f'the leader on {path} has the torque of "{holding[0]}" on, and a leader is limp. Are --port and '
                "--leader swapped? If not, turn the leader's power off and on."
            )

    port = connect(session, connection.port, connection.calibration, paths, tell_apart)
    leader = Leader(spec, wiring, wire, session.clock, found, _calibrated_joints(session, wiring, found, leader_file))
    script = ScriptConsole(_open_alone(session, console, wiring.baud)) if console else None
    return port, ConnectedLeader(leader, script)


def open_desk(session: Session, connected: ConnectedLeader, recorder: RunRecorder) -> Desk:
    """From here on, keys are taken from standard input. Call it before the loop has real-time priority to pass on."""
    keyboard = session.teardown.enter_context(closing(StandardInput(session.stop)))
    return Desk(connected.leader, session.clock, keyboard, connected.script, session.status.say, recorder.process.mark)


def _split(port: str) -> tuple[str, str]:
    """The leader's own port, and that of its script's console. `emulate` prints them as emulated:PORT:CONSOLE."""
    if not port.startswith(STAND_IN):
        return port, ""
    path, _, console = port.removeprefix(STAND_IN).partition(":")
    return path, console


def _open_alone(session: Session, path: str, baud: int) -> Wire:
    try:
        return session.teardown.enter_context(closing(SerialWire(path, baud)))
    except InputError as error:
        raise InputError(f"the leader: {error}") from error


def _calibrated_joints(
    session: Session, wiring: LeaderWiring, found: Registers, file: Calibration | None
) -> Mapping[str, ServoCalibration]:
    """From the leader's file, or else from its servos."""
    robot = session.robot
    if file:
        for name, joint in file.joints.items():
            if mismatch := joint.mismatch(wiring.protocol, found[joint.id]):
                raise InputError(
                    f'--leader-calibration is for another arm, or out of date: it gives "{name}" {mismatch}.'
                )
        return file.joints
    joints = stored_calibration(robot, found) if wiring.is_like_the_robot else {}
    if unknown := [name for name in robot.spec.actuator_names if name not in joints]:
        which = ", ".join(unknown) if joints else "any joint"
        advice = ". With --leader-calibration it would take up the leader's pose" if wiring.is_like_the_robot else ""
        session.status.say(f"note: the leader holds no zero for {which}, so the robot follows only its motion{advice}")
    return joints


def _survey_robot(session: Session, opened: OpenPort) -> tuple[list[ServosOnABus], Registers]:
    """It refuses a robot of which any servo does not answer. One that woke later would escape the check for a swap."""
    spec = session.robot.spec
    buses: list[ServosOnABus] = []
    found: dict[int, RegisterValues] = {}
    for name, table in spec.buses.items():
        if ids := [spec.actuators[index].id or 0 for index in spec.actuators_on(name)]:
            bus = ServoBus(PROTOCOLS[table.kind], opened.wires[name], session.clock, table.baud)
            try:
                seen = survey_ids(ids, bus, session.stop.check)
            except PlantFault as error:
                raise InputError(about(name, error)) from error
            if len(seen.found) < len(ids):
                raise InputError(about(name, problems(spec.part(name), bus, seen, None)[0]))
            buses.append((bus, ids))
            found |= seen.found
    return buses, found


def _settle_doubt(
    session: Session, sign: SwapSign | None, yes: bool, robot: list[ServosOnABus], leader: ServosOnABus
) -> None:
    """Refuse ports that are swapped. Where the registers leave doubt, the person moves the leader, unless `yes`."""
    if sign and not sign.is_swapped:
        return
    if sign and sign.is_certain:
        raise InputError(SWAPPED.format(reason=sign.reason))
    if sign and yes:
        raise InputError(
            f"--port and --leader seem to be swapped: {sign.reason}. Exchange them. If they are right, leave out "
            "--yes, and show which arm is the leader by moving it."
        )
    if yes:
        session.status.say("note: nothing in their servos tells the two arms apart, so the ports are taken as given")
        return
    session.status.say("to show which arm is the leader, move it a little. Leave the robot still")
    moved = first_to_move([*robot, leader], session.clock, session.stop.check)
    if moved is None:
        raise InputError(f"neither arm moved in {MOVE_PATIENCE_S:g} s, so the leader could not be told from the robot.")
    if moved is not leader[0]:
        raise InputError(SWAPPED.format(reason="the arm that moved is the one on --port"))
