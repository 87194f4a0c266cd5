"""No robot gets past the wiring check unless its readings have shown that it is wired as its robot file says."""

from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from servoloop import workflows
from servoloop.controller.loop import Loop
from servoloop.core.errors import Fault, Interrupted
from servoloop.core.robot import Robot
from servoloop.emulator.direct import DirectPlant
from servoloop.emulator.preset import Preset
from servoloop.formats.log_row import Phase
from tests.support.commands import edit
from tests.support.rigs import Bench

WEAK_AND_LATE = {"motor": 0.7, "delay_ms": 30.0, "payload_kg": {"tip": 0.015}, "dead_band": 0.5}
WEAR = {
    "healthy": {},
    "strong and late": {"motor": 1.5, "delay_ms": 30.0},
    "weak and late": WEAK_AND_LATE | {"friction": {"arm": 8e-4}, "spring": {"arm": 1.5e-3}},
}
STARTS = [{}, {"pendulum": 0.1}, {"arm": -2.0, "pendulum": 0.45}]
CARTPOLE = """<mujoco><worldbody><body><joint name="cart" type="slide" axis="1 0 0" range="-0.5 0.5" damping="2"/>
    <geom size="0.03" mass="0.5"/><body><joint name="the pole" axis="0 {turn} 0" damping="0.001"/>
    <geom type="capsule" size="0.005" fromto="0 0 0 0 0 {tip}" mass="0.1"/></body></body></worldbody>
    <actuator><motor name="motor" joint="cart" ctrlrange="-20 20"/></actuator></mujoco>"""


def check_wiring(bench):
    """Begin an episode, and interrupt it once the check has passed."""

    def interrupt_once_checked():
        if not bench.loop.ticks.unchecked:
            raise Interrupted(2)

    bench.each_tick = interrupt_once_checked
    with suppress(Interrupted):
        bench.episode(None, act_within_s=0)


@pytest.mark.parametrize("start", STARTS, ids=str)
@pytest.mark.parametrize("wear", WEAR)
def test_a_rig_that_is_wired_right_passes_soon(furuta, wear, start):
    bench = Bench(furuta, start=start, **WEAR[wear])
    check_wiring(bench)
    assert not bench.loop.ticks.unchecked
    assert sum(row.phase == Phase.RESET for row in bench.rows) / 50 < (2.5 if start else 0.6)


@pytest.mark.parametrize("start", STARTS[::2], ids=str)
@pytest.mark.parametrize("wear", WEAR)
@pytest.mark.parametrize(
    ("wires", "words"),
    [
        ("pendulum", 'reversed encoder: "pendulum"'),
        ("arm motor", 'reversed encoder: "pendulum".*both "arm" and "motor"'),
        *((each, 'reversed motor: "motor"') for each in ("arm", "motor", "arm pendulum", "pendulum motor")),
    ],
)
def test_any_one_or_two_reversed_wires_are_named_and_strike_nothing(furuta, wires, words, wear, start):
    bench = Bench(furuta, reversed=wires.split(), start=start, **WEAR[wear])
    with pytest.raises(Fault, match=words):
        check_wiring(bench)
    bench.clock.sleep_until(bench.clock.now() + 2)
    assert bench.board.rig.hardest_strike <= 2


@pytest.mark.parametrize(("turn", "tip"), [(1, -0.3), (-1, -0.3), (1, 0.3)])
def test_the_pole_of_a_cart_that_init_describes_is_checked_too(turn, tip):
    Path("cart.xml").write_text(CARTPOLE.format(turn=turn, tip=tip))
    robot = Robot.load(Path(workflows.init("cart", model="cart.xml")["robot"]))
    # The pole's mass times the lever of its centre, over the mass of the whole.
    assert robot.spec.actuators[0].travel.sway == {"the pole": pytest.approx(turn * 0.1 * tip / 2 / 0.6, rel=1e-3)}
    check_wiring(Bench(robot))
    with pytest.raises(Fault, match='reversed encoder: "the pole"'):
        check_wiring(Bench(robot, reversed=["the pole"]))


def test_joints_that_a_free_base_follows_pass_unless_one_is_reversed():
    model = Path(gymnasium.__file__).parent / "envs/mujoco/assets/swimmer.xml"
    robot = Robot.load(Path(workflows.init("swimmer", model=model)["robot"]))
    check_wiring(Bench(robot))
    bench = Bench(robot)
    bench.board.rig.model.mj.actuator_gear[0] *= -1  # A preset would reverse the encoder of the same name too.
    with pytest.raises(Fault, match="reversed motor"):
        check_wiring(bench)


@pytest.mark.parametrize("seed", range(8))
def test_a_reversed_motor_never_passes_on_a_joint_that_never_settles(folder, seed):
    edit(folder / "robot.toml", "sway = { pendulum = 0.4 }", "")
    bench, draw = Bench(Robot.load(folder), reversed=["motor"]), np.random.default_rng(seed).uniform
    rig, step, torque, rate, phase = bench.board.rig, bench.board.rig.step, draw(0.005, 0.02), draw(6, 20), draw(0, 6)

    def shaken():
        rig.data.qfrc_applied[0] = torque * np.cos(rate * rig.time_s + phase) - 0.004 * rig.data.qpos[0]
        step()

    rig.step = shaken
    with pytest.raises(Fault, match=r'(reversed motor:|cannot tell which way) "motor"'):
        check_wiring(bench)
    assert bench.board.is_off


@pytest.mark.parametrize("spring", [0.01, 0.04])
def test_a_joint_that_swings_on_a_spring_is_told_apart_from_its_motor(furuta, spring):
    swinging = {"spring": {"arm": spring}, "start": {"arm": 0.6}}
    check_wiring(Bench(furuta, **swinging))
    with pytest.raises(Fault, match="reversed motor"):
        check_wiring(Bench(furuta, reversed=["motor"], **swinging))


@pytest.mark.parametrize("wired", [1, -1])
def test_a_reversed_motor_on_a_joint_with_no_stops_is_caught_within_a_few_turns(wired):
    workflows.init("reacher", model=Path(gymnasium.__file__).parent / "envs/mujoco/assets/reacher.xml")
    robot, rows = Robot.load(Path("reacher")), []
    plant = DirectPlant(robot, Preset(start={"joint0": 0.5}))
    drive = plant.rig.drive
    plant.rig.drive = lambda commands: drive(commands * [wired, 1])
    loop = Loop(robot, plant, plant, rows.append, lambda: None)

    def spin_and_reverse(_obs):
        return np.array([[robot.spec.high[0] * (-1) ** (len(rows) // 50), 0.0]])

    if wired > 0:
        loop.episode(spin_and_reverse, Phase.POLICY, 0, watch=lambda *_: setattr(loop, "leaving", len(rows) > 150))
        assert sum(row.phase == Phase.POLICY for row in rows) > 100
        return
    with pytest.raises(Fault, match='reversed motor: "joint0" runs away'):
        loop.episode(spin_and_reverse, Phase.POLICY, 0)
    assert loop.ticks.armed_s < 3
    assert Phase.BRAKE not in [row.phase for row in rows]
