import errno
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import serial

from servoloop import workflows
from servoloop.emulator.line import Line, Lockstep
from servoloop.emulator.preset import Preset
from servoloop.hardware.doctor import Examination
from servoloop.hardware.link.frames import Kind
from servoloop.hardware.serial_wire import SerialWire
from servoloop.hardware.servos.protocol import Instruction
from servoloop.workflows.robot import doctor as doctor_command
from tests.support.arms import arm, on_both_buses
from tests.support.rigs import watched


def examine(robot, **fields):
    preset = Preset.model_validate(fields)
    line = Line(watched(robot, preset), preset.link)
    line.board.advance = lambda time_s: setattr(line.board.rig, "time_s", time_s)  # Physics would only slow it.
    clock = Lockstep(line)

    @contextmanager
    def open_wire(baud):
        line.host_baud = baud
        yield clock

    found = Examination(robot.spec, open_wire, clock, lambda: None).run(None)
    asked = {frame.kind if robot.spec.bus.kind == "link" else frame.code for frame in line.board.frames}
    assert asked <= ({Kind.HELLO, Kind.READ, Kind.DISARM} if robot.spec.bus.kind == "link" else {Instruction.SYNC_READ})
    return found


@pytest.mark.parametrize(("kind", "trip_ms"), [("feetech", 2.3), ("dynamixel", 9.0)])
def test_a_sound_arm_has_no_problems(kind, trip_ms):
    found = examine(arm(kind))
    assert (found.problems, found.ids, found.baud, found.loss) == ([], [1, 2, 3, 4, 5, 6], 1_000_000, 0)
    assert found.round_trip_ms == pytest.approx(trip_ms, rel=0.1)
    assert 50 < found.max_rate_hz < 1000 / trip_ms


@on_both_buses
def test_every_problem_is_listed_and_a_wrong_id_is_found(kind):
    found = examine(arm(kind), servos={"gripper": {"id": 16}}, faults={"wrist_flex": {"celsius": 70}})
    assert found.ids == [1, 2, 3, 4, 5, 16]
    assert [each.split(".")[0] for each in found.problems] == [
        'servo 6 ("gripper") is missing',
        'servo 4 ("wrist_flex") is too hot: 70 °C, over the limit of 65',
        "id 16 answers, and is not in the robot file",
    ]


@pytest.mark.parametrize("kind", ["link", "feetech", "dynamixel"])
@pytest.mark.parametrize(
    ("link", "words"),
    [
        ({"baud": 115_200}, "at 115200 baud"),
        ({"latency_ms": 16}, "latency timer"),
        ({"latency_ms": 16}, "short of 50 Hz"),
        ({"damage": 0.05}, "lost or damaged"),
    ],
)
def test_a_poor_link_is_named_with_its_fix(furuta, kind, link, words):
    assert words in " ".join(examine(furuta if kind == "link" else arm(kind), link=link).problems)


def test_opening_a_port_asks_for_low_latency(rig, monkeypatch):
    asked = []
    monkeypatch.setattr(serial.Serial, "set_low_latency_mode", lambda port, on: asked.append(on))
    SerialWire(rig.port, 1_000_000).close()
    assert asked == [True]


def test_the_robot_is_found_among_the_ports_and_a_stubborn_latency_timer_is_named(rig, monkeypatch, tmp_path):
    ports = [SimpleNamespace(device=device, vid=0x0403) for device in (rig.port, "./unplugged")]
    monkeypatch.setattr(doctor_command, "comports", lambda: ports)
    monkeypatch.setattr(doctor_command, "USB_SERIAL", tmp_path)
    timer = tmp_path / Path(rig.port).name / "latency_timer"
    timer.parent.mkdir()
    timer.write_text("16\n")
    result = workflows.doctor("furuta")
    assert result["port"] == rig.port
    assert result["problems"][-1] == f"the adapter's latency timer is 16 ms. Run `echo 1 | sudo tee {timer}`."
    assert rig.board.events == []


def test_no_port_and_a_forbidden_port_are_named_with_their_fixes(monkeypatch):
    def forbid(*_, **__):
        raise serial.SerialException(errno.EACCES, "Permission denied")

    monkeypatch.setattr(doctor_command, "comports", list)
    monkeypatch.setattr(serial, "Serial", forbid)
    assert "Plug the robot in" in workflows.doctor("so101")["problems"][0]
    assert "dialout" in workflows.doctor("so101", port="./port")["problems"][0]


def test_the_command_examines_the_emulated_arm(cli):
    code, result, _ = cli.run("doctor", "so101", "--port", "emulator")
    assert (code, result["ids"]) == (0, [1, 2, 3, 4, 5, 6])
    assert {servo["torque"] for servo in result["servos"].values()} == {0}
