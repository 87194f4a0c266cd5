from pathlib import Path

import numpy as np
import pytest

from servoloop import workflows
from servoloop.controller.explore import Explorer
from servoloop.controller.preflight.zero import find_zero
from servoloop.core.errors import Fault, InputError, Interrupted
from servoloop.core.plant import PlantFault
from servoloop.core.robot import Robot
from servoloop.emulator.preset import load_preset
from servoloop.formats.log_row import Ending, Phase
from servoloop.hardware.link.frames import Kind, Status
from tests.support.commands import edit
from tests.support.rigs import Bench


def throw(error):
    raise error


def test_a_trained_policy_balances_and_each_episode_ends_at_rest(furuta, policy):
    bench = Bench(furuta)
    assert all(bench.episode(policy.act).success for _ in range(3))
    assert bench.board.events == ["armed", "disarmed by the host"] * 3
    bench.clock.sleep_until(bench.clock.now() + 3)
    assert abs(bench.board.rig.data.qpos[0]) < 0.5
    assert np.cos(bench.board.rig.data.qpos[1]) > 0.97


def test_the_same_policy_does_far_worse_on_the_worn_rig(furuta, policy):
    healthy, worn = (Bench(furuta, load_preset(furuta, name)).episode(policy.act) for name in (None, "worn"))
    assert worn.total_reward < 0.85 * healthy.total_reward


def test_two_percent_of_frames_damaged_changes_little(furuta, policy):
    bench = Bench(furuta, load_preset(furuta, "noisy"))
    assert sum(bench.episode(policy.act).success for _ in range(10)) >= 8
    assert bench.board.count(Kind.READ) > 1.02 * len(bench.rows)


def test_a_silent_link_is_a_fault_within_100_ms(furuta, policy):
    bench = Bench(furuta)
    bench.at(50, lambda: setattr(bench.line, "cut", True))
    disarm, noticed = bench.plant.disarm, []
    bench.plant.disarm = lambda: noticed.append(bench.clock.now()) or disarm()
    with pytest.raises(Fault, match=r"silent.*watchdog"):
        bench.episode(policy.act)
    assert noticed[0] - bench.acted_s <= 0.1
    assert bench.board.events[-1] == "disarmed by the watchdog"


@pytest.mark.parametrize("error", [Interrupted(2), RuntimeError("bug"), KeyboardInterrupt()])
def test_a_sudden_stop_brakes_and_disarms_within_200_ms(furuta, error):
    bench = Bench(furuta)
    bench.each_tick = lambda: bench.board.rig.data.qvel[0] > 6 and bench.at(0, lambda: throw(error))
    with pytest.raises(type(error)):
        bench.episode(lambda obs: np.array([[5.0]]))
    assert bench.board.events[-1] == "disarmed by the host"
    assert bench.clock.now() - bench.acted_s <= 0.2 - furuta.spec.period_s
    assert [row.ended for row in bench.rows if row.ended] == [Ending.STOPPED]
    assert bench.rows[-1].phase == Phase.BRAKE
    bench.clock.sleep_until(bench.clock.now() + 3)
    assert bench.board.rig.hardest_strike <= 2


@pytest.mark.parametrize(("preset", "brakes"), [(None, True), ("worn", True), (None, False)])
def test_braking_keeps_a_sudden_stop_in_mid_swing_from_striking_hard(furuta, policy, preset, brakes):
    strikes = []
    for tick in range(32, 128, 8):
        bench = Bench(furuta, load_preset(furuta, preset))
        bench.at(tick, lambda: throw(Interrupted(2) if brakes else PlantFault("no readings, so no braking")))
        with pytest.raises((Interrupted, PlantFault)):
            bench.episode(policy.act)
        bench.clock.sleep_until(bench.clock.now() + 2.5)
        strikes.append(bench.board.rig.hardest_strike)
    assert (max(strikes) <= 2) == brakes


def test_an_episode_counts_though_the_reset_after_it_is_interrupted(furuta, policy):
    bench = Bench(furuta)
    bench.at(340, lambda: throw(Interrupted(2)))
    with pytest.raises(Interrupted):
        bench.episode(policy.act)
    assert [each.success for each in bench.loop.finished] == [True]


def test_a_nan_action_never_reaches_the_motor(furuta):
    bench = Bench(furuta)
    with pytest.raises(Fault, match="policy's action was NaN"):
        bench.episode(lambda obs: np.array([[np.nan]]))
    (row,) = [row for row in bench.rows if row.phase == Phase.POLICY]
    assert row.applied == [0.0]
    assert max(abs(row.applied[0]) for row in bench.rows) < 3
    assert bench.board.is_off


def test_a_board_that_disarms_itself_is_not_armed_again(furuta, policy):
    bench = Bench(furuta)
    bench.at(50, lambda: setattr(bench.board, "status", Status(0)))
    with pytest.raises(Fault, match="unasked"):
        bench.episode(policy.act)
    assert bench.board.count(Kind.ARM) == 1


def test_a_jammed_motor_is_a_fault(furuta):
    bench = Bench(furuta)
    bench.at(20, lambda: bench.board.rig.model.mj.actuator_gainprm.fill(0))
    with pytest.raises(Fault, match="stall"):
        bench.episode(lambda obs: np.array([[4.0]]))
    assert bench.board.is_off


@pytest.mark.parametrize("seconds", [0.1, np.inf])
def test_a_reversed_motor_is_found_by_a_test_push_before_it_can_run_away(furuta, policy, seconds):
    bench = Bench(furuta, reversed=["motor"])
    with pytest.raises(Fault, match='reversed motor: "motor"'):
        bench.episode(policy.act, act_within_s=seconds)
    bench.clock.sleep_until(bench.clock.now() + 3)
    assert bench.board.is_off
    assert abs(bench.board.rig.data.qpos[0]) < 1


def test_a_robot_that_is_reset_by_hand_is_checked_too_and_then_put_back(folder, policy):
    edit(folder / "robot.toml", "[episode]", "[episode]\nreset_by_hand = true")
    robot = Robot.load(folder)
    with pytest.raises(Fault, match='reversed motor: "motor"'):
        (bench := Bench(robot, reversed=["motor"])).episode(policy.act)
    assert bench.board.is_off
    assert not bench.board.rig.hardest_strike
    bench = Bench(robot)
    assert [bench.episode(policy.act).success for _ in range(2)] == [True, True]
    assert bench.board.count(Kind.ARM) == 3
    first = next(row for row in bench.rows if row.phase == Phase.POLICY)
    assert np.abs(first.value).max() < 0.02
    ticks = [row.tick for row in bench.rows if row.episode == 1]
    assert ticks == sorted(set(ticks))
    assert {row.episode for row in bench.rows} == {1, 2}


def test_a_hand_that_holds_the_joint_is_asked_to_let_go_and_hides_no_reversed_motor(folder, policy):
    edit(folder / "robot.toml", "[episode]", "[episode]\nreset_by_hand = true")
    bench, said = Bench(Robot.load(folder), reversed=["motor"]), []
    rig, step = bench.board.rig, bench.board.rig.step
    rig.step = lambda: (step(), "did not move" not in str(said) and rig.hold_by_hand())
    bench.loop.say = said.append
    with pytest.raises(Fault, match="reversed motor"):
        bench.episode(policy.act)
    assert sum('"motor" did not move' in each for each in said) == 1
    assert bench.board.is_off


@pytest.mark.parametrize(("sensor", "words"), [(0, 'stall: "motor"'), (1, 'dead encoder: "pendulum"')])
def test_a_dead_encoder_is_a_fault(furuta, policy, sensor, words):
    bench = Bench(furuta)
    values = bench.board.rig.values
    bench.board.rig.values = lambda: values() * (np.arange(2) != sensor)
    with pytest.raises(Fault, match=words):
        bench.episode(policy.act)
    assert bench.board.is_off
    assert bench.board.rig.hardest_strike <= 2


@pytest.fixture
def plain(folder):
    """A furuta whose robot file, like those that `init` writes, tells of no swinging load."""
    edit(folder / "robot.toml", "sway = { pendulum = 0.4 }", "")
    edit(folder / "robot.toml", "brake_gain", "stall_share = 0.9\nstall_s = 1\nbrake_gain")
    return Robot.load(folder)


def test_the_wiring_check_finds_a_dead_encoder_on_any_joint_with_stops(plain):
    bench = Bench(plain)
    values = bench.board.rig.values
    bench.board.rig.values = lambda: values() * [0, 1]
    with pytest.raises(Fault, match='"motor" does not follow a test push'):
        bench.episode(lambda obs: np.array([[4.0]]))
    assert bench.board.is_off
    assert {row.phase for row in bench.rows} == {Phase.RESET}


def hoist(bench):
    bench.episode(lambda obs: np.zeros((1, 1)), act_within_s=0)


@pytest.fixture
def lift():
    """A kilogram on a vertical slide, as `init` describes it. A gentle push cannot raise it."""
    Path("lift.xml").write_text(
        '<mujoco><worldbody><body><joint name="z" type="slide" range="0 0.5"/><geom size="0.02" mass="1"/></body>'
        '</worldbody><actuator><motor name="m" joint="z" ctrlrange="-60 60"/></actuator></mujoco>'
    )
    return Robot.load(Path(workflows.init("lift", model="lift.xml")["robot"]))


def test_a_heavy_joint_is_pushed_just_hard_enough(lift):
    assert lift.spec.actuators[0].travel.nudge_share == pytest.approx(0.3 + 9.81 / 30, abs=1e-3)
    bench = Bench(lift, start={"z": 0.0})
    bench.each_tick = lambda: bench.loop.ticks.unchecked or throw(Interrupted(2))
    with pytest.raises(Interrupted):
        hoist(bench)
    assert 0 < [row.value[0] for row in bench.rows if row.phase == Phase.RESET][-1] < 0.03


@pytest.mark.parametrize("height", [0.05, 0.3, 0.45])
def test_a_joint_that_is_falling_passes_if_it_is_wired_right(lift, height):
    bench = Bench(lift, start={"z": height})
    hoist(bench)
    assert not bench.loop.ticks.unchecked


def test_a_reversed_motor_is_found_though_its_joint_is_falling(lift):
    bench = Bench(lift, start={"z": 0.3}, reversed=["m"])
    with pytest.raises(Fault, match="reversed"):
        hoist(bench)
    assert bench.loop.ticks.unchecked


def test_with_a_dead_encoder_the_test_push_is_cut_short(lift):
    bench, heights = Bench(lift, start={"z": 0.0}), []
    bench.board.rig.values = lambda: np.zeros(1)
    bench.each_tick = lambda: heights.append(bench.board.rig.data.qpos[0])
    with pytest.raises(Fault, match="encoder is dead"):
        hoist(bench)
    assert 0 < max(heights) < 0.25


def test_a_reversed_motor_is_found_though_its_joint_rests_on_a_stop(plain):
    bench = Bench(plain, start={"arm": 2.7}, reversed=["motor"])
    with pytest.raises(Fault, match="jammed or reversed"):
        bench.episode(lambda obs: np.zeros((1, 1)))
    assert bench.board.is_off


def test_a_plant_that_never_answers_is_not_waited_for_while_armed(furuta, policy):
    bench = Bench(furuta)
    bench.plant.read = lambda: None
    with pytest.raises(Fault, match="missed over"):
        bench.episode(policy.act)
    assert bench.board.is_off


def test_deadlines_are_absolute(furuta, policy):
    bench, times = Bench(furuta), []

    def slowly(obs):
        times.append(bench.clock.now())
        bench.clock.sleep_until(bench.clock.now() + 0.007)
        return policy.act(obs)

    bench.episode(slowly)
    assert times[-1] - times[0] == pytest.approx(299 * 0.02)
    assert bench.loop.ticks.ticker.missed == 0


def test_a_missed_tick_is_counted_and_a_run_of_them_is_a_fault(furuta, policy):
    bench = Bench(furuta)
    bench.at(50, lambda: bench.clock.sleep_until(bench.clock.now() + 0.055))
    bench.episode(policy.act)
    assert bench.loop.ticks.ticker.missed == 2
    with pytest.raises(Fault, match="cannot keep 50 Hz"):
        bench.episode(lambda obs: bench.clock.sleep_until(bench.clock.now() + 0.035) or policy.act(obs))
    assert bench.board.is_off
    assert bench.loop.ticks.ticker.late_p99_us() > 10_000


@pytest.mark.parametrize("cap_s", [1.0, 4.0, 6.5])
def test_the_cap_on_armed_time_holds_in_any_phase(furuta, policy, cap_s):
    bench = Bench(furuta)
    bench.episode(policy.act, armed_within_s=cap_s)
    assert cap_s - 0.7 < bench.loop.ticks.armed_s <= cap_s
    assert bench.board.is_off


def test_shadow_infers_and_never_arms(furuta, policy):
    bench = Bench(furuta)
    bench.loop.shadow(policy.act, 1.0)
    assert len(bench.rows) == 50
    assert all(row.proposed[0] != 0 and row.applied[0] == 0 for row in bench.rows)
    assert bench.board.count(Kind.ARM) == bench.board.count(Kind.WRITE) == 0


@pytest.mark.parametrize("swing", [0.0, 0.05, 0.4])
def test_the_zero_is_the_mean_of_the_swing_whatever_the_whole_turns(furuta, swing):
    bench = Bench(furuta, start={"pendulum": swing}, link={"first_counts": {"pendulum": -7 * 2048 + 25}})
    find_zero(furuta.spec, bench.plant, bench.clock, lambda: None)
    assert bench.plant.read().values[0, 1] == pytest.approx(bench.board.rig.data.qpos[1], abs=0.005)


@pytest.mark.parametrize("rate_hz", [25.0, 50.0, 75.0])
def test_a_wide_swing_is_waited_out_at_any_rate(folder, rate_hz):
    edit(folder / "robot.toml", "rate_hz = 50", f"rate_hz = {rate_hz}")
    bench = Bench(Robot.load(folder), start={"pendulum": 1.5})

    def calm_after_a_while():
        if bench.clock.now() > 3:
            bench.board.rig.place("pendulum", 0.0)
            bench.board.rig.hold_by_hand()

    find_zero(bench.robot.spec, bench.plant, bench.clock, calm_after_a_while)
    assert 3 < bench.clock.now() < 6


@pytest.mark.parametrize(
    ("counts", "words"), [({"pendulum": 40}, r"rests \+0.12 rad"), ({"arm": 1000}, "past its stops")]
)
def test_a_robot_that_is_not_at_its_zero_is_refused(furuta, counts, words):
    bench = Bench(furuta, link={"first_counts": counts})
    with pytest.raises(InputError, match=words):
        find_zero(furuta.spec, bench.plant, bench.clock, lambda: None)


def test_exploration_is_smooth(policy):
    explore, obs = Explorer(policy, 0.1, 0.02, np.random.default_rng(0)), np.float32([[0, -1, 0, 0, 0, 0, 0]])
    actions = np.array([explore(obs)[0, 0] for _ in range(3000)])
    assert np.corrcoef(actions[1:], actions[:-1])[0, 1] == pytest.approx(np.exp(-0.02 / 0.08), abs=0.05)
