import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from servoloop.controller.loop import Loop
from servoloop.core.guard import Guard
from servoloop.core.guard.limit import Trip
from servoloop.core.history import History
from servoloop.core.plant import Readings
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.stepper import Stepper
from servoloop.emulator.preset import Preset, load_preset
from servoloop.robots import find_robot
from tests.support.commands import edit
from tests.support.rigs import Bench


def moving(spec, position=0.0, speed=0.0, last=0.0):
    history = History.empty(spec, 1, 0)
    history.values[0, :, 0] = position + speed * history.times[0]
    history.commands[:] = last
    return history


def limit(spec, volts, **state):
    return Guard(spec, 1).limit(np.array([[volts]]), moving(spec, **state))[0, 0]


def with_motor(spec, **changes):
    data = spec.model_dump()
    data["actuators"][0] |= changes
    return RobotSpec.model_validate(data)


def trip_after(spec, seconds, volts, arm_at):
    """What the Guard makes of an arm that follows `arm_at(time)` under a steady command, with the pendulum at zero."""
    guard, history, applied = Guard(spec, 1), History.empty(spec, 1, 0), np.array([[volts]])
    history.values[0, :, 0] = arm_at(history.times[0])
    for tick in range(1, round(seconds * spec.rate_hz) + 1):
        values = np.array([[arm_at(tick * spec.period_s), 0.0]])
        readings = Readings(np.array([tick * spec.period_s]), values / spec.per_count, values, applied)
        guard.inspect(readings, applied, history)
        history.push(readings, applied)
    return guard.trips[0]


@pytest.mark.parametrize("side", [1, -1])
class TestEachLimitFromBothSides:
    @pytest.mark.parametrize(("asked", "given"), [(4.999, 4.999), (5.0, 5.0), (5.001, 5.0), (1e30, 5.0)])
    def test_bounds(self, furuta, side, asked, given):
        assert limit(furuta.spec, side * asked) == side * given

    @pytest.mark.parametrize(("asked", "given"), [(1.99, 1.99), (2.0, 2.0), (2.01, 2.0), (0.01, 0.01), (-0.01, 0.0)])
    def test_slew(self, furuta, side, asked, given):
        spec = with_motor(furuta.spec, slew_per_s=50.0)
        assert limit(spec, side * asked, last=side * 1.0) == pytest.approx(side * given)

    @pytest.mark.parametrize(("position", "given"), [(1.59, 5.0), (1.63, 4.5), (1.87, 0.5), (1.91, 0.0), (2.6, 0.0)])
    def test_travel_at_rest(self, furuta, side, position, given):
        assert limit(furuta.spec, side * 5.0, position=side * position) == pytest.approx(side * given)
        assert limit(furuta.spec, side * -5.0, position=side * position) == side * -5.0

    def test_braking_begins_at_the_stopping_distance_delay_included(self, furuta, side):
        edge = 1.9 - (6 * 0.06 + 6**2 / (2 * 20))
        assert side * limit(furuta.spec, side * 5.0, position=side * (edge - 0.01), speed=side * 6) > 0
        assert side * limit(furuta.spec, side * 5.0, position=side * (edge + 0.01), speed=side * 6) < 0

    def test_braking_overrides_slew(self, furuta, side):
        spec = with_motor(furuta.spec, slew_per_s=1.0)
        assert limit(spec, side * 5.0, position=side * 1.8, speed=side * 8, last=side * 5) == side * -5

    @pytest.mark.parametrize(
        ("volts", "ticks", "counts_a_tick", "trip"),
        [(2.5, 25, 0, Trip.STALL), (2.5, 24, 0, Trip.NONE), (2.49, 99, 0, Trip.NONE), (5, 99, 0.2, Trip.NONE)],
    )
    def test_stall(self, furuta, side, volts, ticks, counts_a_tick, trip):
        stepper = Stepper(furuta, 1)
        for tick in range(1, ticks + 1):
            stepper.command(np.array([[side * volts]]))
            counts = np.array([[int(side * tick * counts_a_tick), 0]])
            stepper.sense(Readings(np.array([tick / 50]), counts, counts * furuta.spec.per_count, stepper.applied))
        assert stepper.guard.trips[0] == trip

    @pytest.mark.parametrize(
        ("first_speed", "acceleration", "volts", "trip"),
        [(5, 60, -1.0, Trip.RUNAWAY), (5, 60, 1.0, Trip.NONE), (5, 60, -0.49, Trip.NONE), (200, -5, -5.0, Trip.NONE)],
        ids=["reversed", "wired right", "hardly driven", "a flywheel that slows"],
    )
    def test_runaway(self, furuta, side, first_speed, acceleration, volts, trip):
        spec = with_motor(furuta.spec, travel=None)
        assert trip_after(spec, 1.0, side * volts, lambda t: side * (first_speed + acceleration * t / 2) * t) == trip

    @pytest.mark.parametrize(
        ("seconds", "top_speed", "trip"), [(0.4, 2.5, Trip.DEAD_ENCODER), (0.28, 2.5, Trip.NONE), (2, 1.9, Trip.NONE)]
    )
    def test_a_load_that_is_shaken_and_does_not_move(self, furuta, side, seconds, top_speed, trip):
        assert trip_after(furuta.spec, seconds, 0.0, lambda t: side * top_speed * np.sin(25 * t) / 25) == trip


@pytest.mark.parametrize(("repeats", "trip"), [(2, Trip.NONE), (3, Trip.STALE)])
def test_readings_from_a_stopped_clock_are_left_out_and_then_trip(furuta, repeats, trip):
    stepper = Stepper(furuta, 1)
    stale = Readings(np.zeros(1), np.ones((1, 2)), np.ones((1, 2)), np.zeros((1, 1)))
    assert not any([stepper.sense(stale) for _ in range(repeats)])  # noqa: C419
    assert stepper.guard.trips[0] == trip
    assert not stepper.history.values.any()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_non_finite_action_gives_zero_volts_and_latches(furuta, bad):
    guard, history = Guard(furuta.spec, 1), moving(furuta.spec)
    assert guard.limit(np.array([[bad]]), history) == 0
    assert guard.limit(np.array([[1.0]]), history) == 0
    assert guard.trips[0] == Trip.NON_FINITE


@given(volts=st.floats(), position=st.floats(-3, 3), speed=st.floats(-100, 100))
def test_no_action_gets_past_the_bounds(furuta, volts, position, speed):
    assert abs(limit(furuta.spec, volts, position=position, speed=speed)) <= 5


RECKLESS = {
    "flat out": lambda obs: 5.0,
    "pump the swing": lambda obs: -5 * np.sign(obs[4] * obs[1] + 1e-9),
    "wall to wall": lambda obs: 5 * np.sign(obs[3] + 1e-9) if abs(obs[0]) < 1.4 else -5 * np.sign(obs[0]),
}


@pytest.mark.parametrize("name", RECKLESS)
@pytest.mark.parametrize(
    "wear",
    [None, {}, {"motor": 1.5, "delay_ms": 30.0}, {"motor": 0.7, "delay_ms": 30.0, "payload_kg": {"tip": 0.015}}],
    ids=["worn", "healthy", "strong and late", "weak, heavy and late"],
)
def test_no_policy_strikes_a_stop_hard(furuta, name, wear):
    bench = Bench(furuta, load_preset(furuta, "worn") if wear is None else Preset.model_validate(wear))
    bench.episode(lambda obs: np.array([[RECKLESS[name](obs[0])]]))
    assert max(abs(row.applied[0]) for row in bench.rows) == 5
    assert bench.board.rig.hardest_strike <= 2


def test_without_the_travel_limit_the_emulator_sees_a_hard_strike(furuta, folder):
    edit(folder / "robot.toml", "stops = [-2.7, 2.7]", "stops = [-9, 9]")
    bench = Bench(furuta)
    bench.loop = Loop(Robot.load(folder), bench.plant, bench.clock, bench.rows.append, lambda: None)
    bench.episode(lambda obs: np.array([[5.0]]))
    assert bench.board.rig.hardest_strike > 2


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(
    ("speed", "last", "position", "goal"),
    [
        (1.49, 0.0, 0.0, 0.0298),
        (1.51, 0.0, 0.0, 0.03),
        (1.0, 1.79, 1.79, 1.81),
        (1.0, 1.81, 1.81, 1.82),
        (1.0, 0.42, 0.0, 0.44),
        (1.0, 0.44, 0.0, 0.45),
        (1.0, 1.9, 1.9, 1.9),
        (-1.0, 1.9, 1.9, 1.88),
        (0.0, 0.0, 1.0, 0.0),
        (np.nan, 0.5, 0.4, 0.5),
    ],
)
def test_a_servos_speed_range_and_lead_from_both_sides_and_its_goal_never_jumps(side, speed, last, position, goal):
    spec = find_robot("so101").spec
    history = moving(spec, position=side * position, last=side * last)
    assert Guard(spec, 1).limit(np.full((1, 6), side * speed), history)[0, 0] == pytest.approx(side * goal)
