"""Gripping is normal, no limit reaches a servo's own overload trip, and a dip in the supply is survived."""

from dataclasses import replace

import numpy as np
import pytest

from servoloop.core.errors import Fault
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.stepper import Stepper
from servoloop.emulator.servos.build import ServoFaults
from servoloop.hardware.servos.stop import stop_servos
from tests.support.arms import arm, drive, on_both_buses, panning, still, wait
from tests.support.released import stored
from tests.support.rigs import Bench

OBJECT_AT = 0.3
TRIP_LEAD = 196 * 2 * np.pi / 4096
"""At P = 16 an STS3215's drive is 4 thousandths a count, and 16 more. It trips above 800."""


def gripping_arm(**gripper):
    data = arm("feetech").spec.model_dump()
    data["actuators"][5] |= gripper
    return replace(arm("feetech"), spec=RobotSpec.model_validate(data))


def with_an_object(robot, **preset):
    bench = Bench(robot, start={"gripper": OBJECT_AT + 0.1}, **preset)
    model = bench.board.rig.model
    model.mj.jnt_range[model.find("joint", "gripper"), 0] = OBJECT_AT
    return bench


def closing(obs):
    return np.array([[0, 0, 0, 0, 0, -1.5]])


def grip(bench):
    return -bench.board.rig.efforts()[1][5]


@pytest.mark.parametrize(("setup", "volts"), [("factory", 5.0), ("lerobot", 12.0)])
def test_a_gripper_holds_an_object_at_its_stated_effort_through_the_stop(setup, volts):
    bench = with_an_object(gripping_arm(), servo_setup=setup, volts=volts)
    drive(bench, closing, 2.5)
    wait(bench, 0.2)
    assert bench.board.events == ["torque on"]
    assert grip(bench) == pytest.approx(0.16, abs=0.015)
    assert stop_servos(bench.robot.spec, bench.clock, bench.clock)
    wait(bench, 0.1)
    assert grip(bench) == pytest.approx(0.16, abs=0.015)


def test_the_gripper_of_a_released_robot_file_holds_with_no_edit():
    bench = with_an_object(Robot.load(stored("my-arm")))
    drive(bench, closing, 1.5)
    assert grip(bench) == pytest.approx(0.16, abs=0.015)


def test_a_firm_grip_stays_below_the_trip_that_is_read_from_the_servo():
    bench = with_an_object(gripping_arm(hold_effort=0.6), servo_setup="lerobot")
    assert "trips at 25%" in bench.plant.notes[-1]
    drive(bench, closing, 2.5)
    assert bench.board.events == ["torque on"]
    assert 0.15 < grip(bench) < 0.2


@pytest.mark.parametrize("setup", ["factory", "lerobot"])
def test_a_gripper_that_may_not_hold_stalls_before_its_servo_trips(setup):
    released = {"blocked": "fault", "hold_effort": None, "stall_share": 0.9, "stall_s": 5.0}
    bench = with_an_object(gripping_arm(**released), servo_setup=setup)
    with pytest.raises(Fault, match='stall: "gripper"'):
        drive(bench, closing, 2.5)
    assert bench.board.events == ["torque on"]


def test_a_leg_gets_full_drive_in_a_burst_and_no_more_than_it_can_sustain_after():
    robot = arm("feetech")
    stepper, leads = Stepper(robot, 1), []

    def reading(tick):  # The joint creeps, so it has not stalled.
        values = np.full((1, 6), 0.005 * tick - 0.5) * np.eye(6)[0]
        return Readings(np.array([tick / 50]), values, values, values)

    stepper.restart(reading(0), np.array([True]))
    for tick in range(1, 150):
        stepper.sense(reading(tick))
        leads.append(stepper.command(1.5 * panning(None))[0, 0] - reading(tick).values[0, 0])
    assert max(leads) == pytest.approx(0.45)
    assert 0.8 < np.sum(np.array(leads) > TRIP_LEAD) / 50 <= 1.0
    assert 0.9 * TRIP_LEAD < leads[-1] < TRIP_LEAD and not stepper.guard.trips.any()


@on_both_buses
def test_readings_give_each_servos_load_speed_volts_and_temperature(kind):
    bench = Bench(arm(kind), volts=11.0, faults={"elbow_flex": {"celsius": 41}})
    bench.plant.arm()
    bench.plant.write(bench.plant.read().in_force - 0.4 * panning(None))
    wait(bench, 0.1)
    load, speed, volts, celsius = bench.plant.read().health[0].T
    speeds, drives = bench.board.rig.efforts()
    assert speed[0] < -0.5 and speed[0] == pytest.approx(speeds[0], abs=0.3)
    assert load[0] < -0.1 and load == pytest.approx(drives, abs=0.08)
    assert list(volts) == [11.0] * 6 and list(celsius) == [30, 30, 41, 30, 30, 30]


@on_both_buses
def test_a_brief_dip_in_the_supply_does_not_end_the_run_or_refuse_it(kind):
    dip = {"volts": 3.8, "volts_for_s": 0.15}
    bench = Bench(arm(kind), faults={"gripper": dip})
    bench.at(10, lambda: bench.board.inject("elbow_flex", ServoFaults(**dip)))
    drive(bench, still, 0.6)
    bench.plant.arm()
    assert bench.board.each("faults")[2] == (kind == "dynamixel")  # Only that maker's bit outlasts the dip.


@on_both_buses
def test_a_supply_that_stays_low_is_a_fault(kind):
    bench = Bench(arm(kind))
    bench.at(10, lambda: bench.board.inject("elbow_flex", ServoFaults(volts=3.0)))
    with pytest.raises(Fault, match=r'elbow_flex"\) has 3 V.*Check the power supply$'):
        drive(bench, still, 0.8)
    assert bench.clock.now() - bench.acted_s < 0.4
