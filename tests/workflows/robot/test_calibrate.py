import os
import signal
from pathlib import Path

import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.errors import Fault, InputError
from servoloop.emulator.preset import load_preset
from servoloop.hardware.buses import open_plant
from servoloop.hardware.calibration.file import load_calibration
from servoloop.hardware.calibration.guide import Guide
from servoloop.hardware.link.frames import Kind
from tests.support.arms import arm, on_both_buses, wait
from tests.support.commands import wait_for
from tests.support.rigs import Bench, PtyRig


def guide(bench, ask=None, check=lambda: None):
    return Guide(bench.robot.spec, bench.clock, bench.clock, check, ask)


def sweep(rig, instruction, meanwhile):
    """Do as told to a servo arm: carry a joint to one of the model's stops."""
    name = instruction.split('"')[-2]
    start, end = rig.data.joint(name).qpos[0], rig.model.mj.joint(name).range[int("positive" in instruction)]
    for angle in np.linspace(start, end, 5):
        rig.place(name, angle)
        meanwhile()


@on_both_buses
def test_an_arm_mounted_any_way_reads_true_once_calibrated(kind):
    built = {"elbow_flex": {"zero_count": 1500, "offset": 30}, "gripper": {"zero_count": 3000}}
    bench = Bench(arm(kind), servos=built, reversed=["gripper", "shoulder_lift"])
    found = guide(bench, lambda *told: sweep(bench.board.rig, *told)).run()
    assert bench.board.writes() == []
    Path("arm.json").write_bytes(found.to_json())
    spec = bench.robot.spec
    plant = open_plant(spec, bench.clock, bench.clock, calibration=load_calibration(spec, Path("arm.json")))
    np.testing.assert_allclose(plant.read().values[0], bench.board.rig.values(), atol=0.01)
    assert found.joints["elbow_flex"].offset == 30


def test_a_holding_arm_is_released_only_once_the_operator_has_it():
    bench, torque_when_asked = Bench(arm("feetech")), []
    bench.plant.arm()
    idle = guide(bench, lambda *_: torque_when_asked.append(not bench.board.is_off))
    assert idle.run() is None
    assert torque_when_asked[:2] == [True, False]
    assert '"shoulder_pan" moved 0.00 rad' in idle.problems[0]


def test_a_range_that_crosses_the_end_of_the_turn_is_a_problem():
    bench = Bench(arm("feetech"), servos={"elbow_flex": {"zero_count": 300}})
    crossing = guide(bench, lambda *told: sweep(bench.board.rig, *told))
    assert crossing.run() is None
    assert [each[:20] for each in crossing.problems] == ['"elbow_flex" crosses']


@pytest.mark.parametrize("wrong", [["motor", "pendulum"], ["arm"]])
def test_a_link_robots_signs_are_found_and_then_applied(furuta, wrong):
    bench = Bench(furuta, reversed=wrong)

    def hand(instruction, meanwhile):
        for name in furuta.spec.sensor_names:
            bench.board.rig.place(name, 1.5 * instruction.startswith(f'Turn "{name}"'))
        bench.board.rig.hold_by_hand()
        meanwhile()

    found = guide(bench, hand).run()
    assert {name for name, each in (found.sensors | found.actuators).items() if each.sign < 0} == set(wrong)
    bench = Bench(furuta, calibration=found, reversed=wrong)
    bench.plant.arm()
    bench.plant.write(np.array([[2.0]]))
    wait(bench, 0.08)
    readings = bench.plant.read()
    np.testing.assert_allclose(readings.values[0], bench.board.rig.values(), atol=0.004)
    assert readings.values[0, 0] > 0.05 and readings.in_force[0, 0] == pytest.approx(2.0, abs=0.01)


@pytest.mark.parametrize(("preset", "start"), [(None, 2.69), ("worn", -0.5), ("noisy", 1.0)])
def test_the_arm_is_centred_by_touching_its_stops_gently(furuta, preset, start):
    bench = Bench(furuta, load_preset(furuta, preset).model_copy(update={"start": {"arm": start}}))
    assert guide(bench).run()
    assert abs(bench.board.rig.values()[0]) < 0.06
    assert 0 < bench.board.rig.hardest_strike < 1.6
    assert max(abs(np.frombuffer(each.body, "<i2")[0]) for each in bench.board.frames if each.kind == Kind.WRITE) < 5462
    assert bench.board.events == ["armed", "disarmed by the host"] * 2


@pytest.mark.parametrize(
    ("fields", "words", "last"),
    [
        ({"motor": 0.0}, "does not move", "host"),
        ({"spring": {"arm": 0.01}}, "apart, not 5.4", "host"),
        ({"link": {"stop_switch_after_s": 1.0}}, "stop switch", "stop switch"),
        ({"link": {"silent_after_s": 1.0}}, "silent", "watchdog"),
    ],
)
def test_trouble_while_homing_ends_disarmed(furuta, fields, words, last):
    bench = Bench(furuta, **fields)
    with pytest.raises(Fault, match=words):
        guide(bench).run()
    assert (bench.board.is_off, bench.board.events[-1]) == (True, f"disarmed by the {last}")


def test_a_signal_disarms_and_leaves_no_file(cli, rig):
    process = cli.start("calibrate", "furuta", "--port", rig.port, "--yes")
    rig.wait_for_writes(20)
    process.send_signal(signal.SIGTERM)
    assert cli.finish(process).code == 128 + signal.SIGTERM
    assert rig.wait_until_off() == "disarmed by the host"
    assert not Path("calibration.json").exists()


def test_it_neither_moves_unconfirmed_nor_overwrites(cli, rig):
    assert "--yes" in cli.refusal("calibrate", "furuta", "--port", rig.port)
    Path("calibration.json").write_text("mine")
    assert "already exists" in cli.refusal("calibrate", "furuta", "--port", rig.port, "--yes")
    assert (Path("calibration.json").read_text(), rig.board.frames) == ("mine", [])


def test_when_it_writes_no_file_it_does_not_report_success():
    with pytest.raises(InputError, match="calibrated by hand") as raised:
        workflows.calibrate("so101", port="emulator")
    assert (raised.value.result["calibration"], len(raised.value.result["problems"])) == (None, 1)


def test_the_command_guides_an_operator_at_a_terminal(cli):
    near, far = os.openpty()
    with PtyRig(arm("feetech"), reversed=["elbow_flex"]) as rig:
        process = cli.start("calibrate", "so101", "--port", rig.port, "--out", "arm.json", stdin=far)

        def until_seen():
            reads = len(rig.board.frames)
            wait_for(lambda: len(rig.board.frames) > reads + 1)

        for _ in range(12):
            instruction = process.stderr.readline()
            sweep(rig.board.rig, instruction, until_seen if "positive" in instruction else lambda: None)
            os.write(near, b"\n")
        assert cli.finish(process).result == {"calibration": "arm.json", "notes": [], "problems": []}
    assert load_calibration(arm("feetech").spec, Path("arm.json")).joints["elbow_flex"].sign == -1
    os.close(near)
    os.close(far)
