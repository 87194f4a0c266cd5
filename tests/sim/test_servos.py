from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.emulator.preset import Preset
from servoloop.emulator.rig import Rig
from servoloop.robots import find_robot
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.physics import Physics
from servoloop.sim.randomise import DomainRandomiser
from servoloop.sim.servos.dynamics import ServoDynamics
from tests.support.arms import arm
from tests.support.commands import edit

GAIN, DAMPING, MOST_TORQUE = 8.6, 0.608, 3.35
"""Of the STS3215 at 7.4 V, as the so101's model has it."""
PER_UNIT = 100 * 2 * np.pi / 4096
"""Of its acceleration register, in rad/s²."""
HOME = np.array([0.0, -0.6, 0.6, 0.6, 0.0, 0.3])
PAN = np.eye(6)[0]


def so101(**tables):
    """With these tables of its robot file in place of its own."""
    robot = find_robot("so101")
    return replace(robot, spec=RobotSpec.model_validate(robot.spec.model_dump() | tables))


def with_figures(model, **figures):
    params = ModelParams.nominal(model, 1)
    for name, value in figures.items():
        getattr(params, name)[:] = value
    return params


def targets(goals, step_s, **figures):
    """[step]: one servo's target, from rest at zero."""
    model = Model.load(so101())
    goals = np.repeat(goals[None, :, None], 6, axis=2)
    return ServoDynamics(model, 1, step_s).follow(goals, with_figures(model, **figures))[0, :, 0]


def simulate(model, params, goals, threads=1):
    """[robot, tick, joint] positions under [tick, joint] goals, from rest at HOME."""
    size = len(params.delay_s)
    physics = Physics(model, size, threads)
    physics.reset(np.arange(size), params)
    physics.batch.qpos[:] = HOME
    commands = np.vstack([np.tile(HOME, (physics.queue_length - 1, 1)), goals])
    return physics.advance(np.tile(commands, (size, 1, 1)), ("qpos",))["qpos"][:, model.substeps - 1 :: model.substeps]


def emulate(rig, goals):
    positions = []
    for goal in goals:
        rig.drive(goal)
        for _ in range(rig.model.substeps):
            rig.step()
        positions.append(rig.values())
    return np.array(positions)


def pushed(torque, seconds=1.5, **preset):
    """A rig whose pan, which gravity does not load, holds its goal against a torque that comes on slowly."""
    rig = Rig(so101(), Preset(**preset))
    rig.model.mj.dof_solimp[:, :2] = 0.9999  # Or MuJoCo's dry friction would creep.
    steps = round(seconds / rig.step_s)
    for step in range(steps):
        rig.data.qfrc_applied[0] = torque * np.sin(np.pi / 2 * min(1.5 * step / steps, 1)) ** 2
        rig.step()
    return rig


@pytest.mark.parametrize("step_s", [0.001, 0.005])
@pytest.mark.parametrize(("register", "lag_ms"), [(50, 97.8), (254, 19.2)])
def test_a_moving_goal_is_followed_one_braking_distance_behind(step_s, register, lag_ms):
    assert 1000 * 1.5 / (2 * register * PER_UNIT) == pytest.approx(lag_ms, abs=0.1)
    goals = 1.5 * np.arange(0, 2, step_s)
    behind = goals[-1] - targets(goals, step_s, goal_acceleration=register * PER_UNIT)[-1]
    assert 1000 * behind / 1.5 == pytest.approx(lag_ms, abs=0.2)


@pytest.mark.parametrize("distance", [0.3, -2.0])
def test_a_far_goal_is_reached_by_a_trapezoid_with_no_overshoot(distance):
    top_speed, acceleration, times = 3.0, 10.0, 0.001 * np.arange(1, 1500)
    peak = min(top_speed, np.sqrt(abs(distance) * acceleration))
    ends_s = abs(distance) / peak + peak / acceleration
    speeds = np.clip(acceleration * np.minimum(times, ends_s - times), 0, peak)
    found = targets(np.full(len(times), distance), 0.001, goal_speed=top_speed, goal_acceleration=acceleration)
    np.testing.assert_allclose(found, np.sign(distance) * np.cumsum(speeds) * 0.001, atol=0.003)
    assert np.abs(found).max() <= abs(distance) + 1e-9
    assert found[-1] == pytest.approx(distance, abs=1e-9)


def test_with_no_acceleration_limit_the_target_moves_at_its_top_speed_from_the_start():
    found = targets(np.ones(60), 0.005, goal_acceleration=1e9)
    np.testing.assert_allclose(found, np.minimum(5.2 * 0.005 * np.arange(1, 61), 1.0))


@pytest.mark.parametrize("volts", [5.0, 12.0])
def test_stiffness_and_lag_follow_the_supply(volts):
    gain = GAIN * volts / 7.4
    rig = pushed(1.0, volts=volts, load_friction=0.0)
    assert rig.values()[0] == pytest.approx((1.0 - 0.052) / gain, rel=0.02)
    assert rig.efforts()[1][0] == pytest.approx(-(1.0 - 0.052) / (MOST_TORQUE * volts / 7.4), rel=0.02)

    model = Model.load(so101())
    params = with_figures(model, goal_acceleration=1e9)
    params.scale_strength(model.servo_actuators(), np.full((1, 6), volts / 7.4))
    goals = HOME + 1.5 * 0.02 * np.arange(50)[:, None] * PAN
    lag_s = (goals[-1, 0] - simulate(model, params, goals)[0, -1, 0]) / 1.5
    # The reading comes a tick after the last goal, and a goal that is held for a tick is half a tick late.
    assert lag_s == pytest.approx((DAMPING + 0.052 / 1.5) / gain - 0.01, abs=0.005)


def test_backlash_lets_a_loaded_joint_give_by_half_of_it():
    tight, loose = (pushed(0.5, load_friction=0.0, backlash=play).values()[0] for play in (0.0, 0.04))
    assert loose - tight == pytest.approx(0.02, abs=0.002)


def test_friction_grows_with_the_load():
    # Pushed back, the joint stops where the motor and the friction together bear the push.
    assert pushed(1.5, load_friction=0.4).values()[0] == pytest.approx((1.5 - 0.052) / (1.4 * GAIN), rel=0.03)


def test_a_servos_settings_take_effect_at_any_time():
    rig = pushed(0.0, seconds=0.05, load_friction=0.0)
    same, none = np.ones(6), np.full(6, np.inf)
    rig.configure(same, same, 0.5 * same, none)
    positions = emulate(rig, np.tile(HOME + 1.8 * PAN, (40, 1)))[:, 0]
    assert (positions[-1] - positions[-11]) / 0.2 == pytest.approx(0.5, rel=0.03)
    rig.configure(same, 1 - 0.9 * PAN, none, none)
    positions = emulate(rig, np.tile(HOME + 1.8 * PAN, (40, 1)))[:, 0]
    assert (positions[-1] - positions[-11]) / 0.2 == pytest.approx((0.1 * MOST_TORQUE - 0.052) / DAMPING, rel=0.03)
    rig.configure(1 - PAN, same, none, none)
    emulate(rig, np.tile(HOME + 1.8 * PAN, (5, 1)))
    assert rig.efforts()[1][0] == 0


def test_a_preset_weakens_one_joint():
    rig = pushed(0.5, load_friction=0.0, strength={"shoulder_pan": 0.45})
    assert rig.values()[0] == pytest.approx((0.5 - 0.052) / (0.45 * GAIN), rel=0.03)
    np.testing.assert_allclose(rig.model.mj.actuator_forcerange[:2, 1], [0.45 * MOST_TORQUE, MOST_TORQUE])
    with pytest.raises(InputError, match=r'strength to "elbow".*elbow_flex'):
        Rig(so101(), Preset(strength={"elbow": 0.5}))


def test_the_emulator_and_the_batch_agree_and_would_not_with_any_figure_left_out():
    figures = {"goal_speed": 2.0, "goal_acceleration": 15.0, "load_friction": 0.4, "backlash": 0.05, "delay_s": 0.015}
    goals = HOME + np.repeat(np.random.default_rng(0).uniform(-0.5, 0.5, (5, 6)), 20, axis=0)
    rig = Rig(so101(), Preset(volts=5.0, load_friction=0.4, backlash=0.05, delay_ms=15.0))
    rig.configure(np.ones(6), np.ones(6), np.full(6, 2.0), np.full(6, 15.0))
    emulated = emulate(rig, goals)

    def difference(step_s=0.001, volts=5.0, **changes):
        model = Model.load(so101(), step_s)
        params = with_figures(model, **figures | changes)
        params.scale_strength(model.servo_actuators(), np.full((1, 6), volts / 7.4))
        return np.sqrt(np.mean((simulate(model, params, goals)[0] - emulated) ** 2))

    assert difference() < 0.003
    assert difference(step_s=0.005) < 2.0 * 0.005  # As training steps it: within what a joint moves in one step.
    ideal = {"goal_speed": 1e9, "goal_acceleration": 1e9, "load_friction": 0, "backlash": 0, "delay_s": 0, "volts": 7.4}
    for name, value in ideal.items():
        assert difference(**{name: value}) > 0.008, name


def test_threads_change_no_result():
    model = Model.load(so101())
    params = DomainRandomiser(model).sample(np.random.default_rng(0), 5)
    goals = np.tile(HOME + 0.3, (10, 1))
    np.testing.assert_array_equal(simulate(model, params, goals), simulate(model, params, goals, threads=2))


def test_the_arm_trains_on_every_kits_supply_which_its_servos_share():
    model = Model.load(so101())
    params = DomainRandomiser(model).sample(np.random.default_rng(0), 300)
    volts = 7.4 * params.actuator_forcerange[..., 1] / MOST_TORQUE
    assert 4.6 <= volts.min() < 5 and 12 < volts.max() <= 12.6
    np.testing.assert_allclose(volts[:, 0], volts[:, 4])
    np.testing.assert_allclose(params.actuator_gainprm[:, 0, 0] / volts[:, 0], GAIN / 7.4, rtol=0.151)
    assert params.backlash.max() > np.radians(1) and np.ptp(params.load_friction, axis=1).min() > 0


def test_a_robot_file_that_only_names_its_servo_gets_that_kinds_figures():
    def drawn(robot, **simulation):
        spec = RobotSpec.model_validate(robot.spec.model_dump() | {"simulation": simulation})
        return DomainRandomiser(Model.load(replace(robot, spec=spec))).sample(np.random.default_rng(0), 200)

    feetech, xl330 = arm("feetech", volts=None), arm("dynamixel", servo="xl330-m288", volts=None)
    assert 4.5 < drawn(feetech).goal_speed.min() < 5.2 < drawn(feetech).goal_speed.max() < 6.1
    np.testing.assert_allclose(drawn(feetech).goal_acceleration, 254 * PER_UNIT)
    assert drawn(xl330).goal_speed.min() > 1000 and drawn(xl330).load_friction.min() >= 0.1
    assert (drawn(feetech, servos={"backlash": 0.1}).backlash == 0.1).all()
    ideal = drawn(feetech, servos={"kind": "Ideal"})
    assert not ideal.backlash.any() and (ideal.actuator_gainprm[..., 0] == GAIN).all()


def test_a_model_can_take_its_motors_from_their_kind():
    def loaded(robot, **servos):
        simulation = {"servos": {"motor_from_kind": True, **servos}}
        return replace(robot, spec=RobotSpec.model_validate(robot.spec.model_dump() | {"simulation": simulation}))

    soft = Model.load(loaded(arm("feetech"), volts=5.0)).mj
    assert soft.actuator_gainprm[0, 0] == pytest.approx(GAIN * 5 / 7.4, rel=0.02)
    rig = Rig(loaded(arm("dynamixel", servo="xl430-w250", volts=None)), Preset(start={"shoulder_pan": -1.8}))
    assert rig.model.mj.actuator_forcerange[0, 1] == pytest.approx(1.4)
    emulate(rig, np.tile(rig.values() + 6 * PAN, (40, 1)))
    free_speed = 57 * np.pi / 30  # By its data sheet.
    assert rig.efforts()[0][0] == pytest.approx(free_speed * (1 - 0.052 / 1.4), rel=0.04)
    with pytest.raises(InputError, match="no motor is known"):
        Model.load(loaded(arm("feetech"), kind="hobby"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[simulation.servos]\nkind = "sts215"', 'no figures for a servo "sts215".*sts3215'),
        ("[simulation.randomise.servos]\nvolts = [0, 5]", '"volts" must be .* 0 < low <= high'),
        ("[simulation.randomise.servos]\nload_friction = [0, 1]", '"load_friction" is at most'),
    ],
)
def test_bad_figures_are_refused(folder, table, message):
    (folder / "robot.toml").write_text((folder / "robot.toml").read_text() + "\n" + table)
    with pytest.raises(InputError, match=message):
        Robot.load(folder)


def test_a_batch_restored_in_mid_motion_goes_on_exactly_as_it_would_have():
    actions = np.random.default_rng(0).uniform(-1.5, 1.5, (12, 3, 6))
    one, other = (RobotBatch(so101(), 3, seed) for seed in (0, 1))
    for action in actions[:6]:
        one.step(action)
    other.restore(one.state())
    for action in actions[6:]:
        np.testing.assert_array_equal(one.step(action).next_obs, other.step(action).next_obs)


def test_a_reset_robots_servos_start_at_rest_and_the_others_go_on():
    env = RobotBatch(so101(), 2, seed=0)
    for _ in range(10):
        env.step(np.tile(1.5 * PAN, (2, 1)))
    env.restart(np.array([True, False]))
    env.step(np.array([0 * PAN, 1.5 * PAN]))
    restarted, moving = env.plant.physics.servos.target_speeds
    assert np.abs(restarted).max() < 0.1 and moving[0] > 1


def test_a_centred_wheels_centre_of_mass_can_be_moved(folder):
    wheel = '<body pos="1 0 0"><joint axis="0 1 0"/><geom type="cylinder" size="0.05 0.005" mass="0.1"/></body>'
    edit(Path(folder, "model.xml"), "</worldbody>", wheel + "</worldbody>")
    model = Model.load(Robot.load(folder))
    physics, params = Physics(model, 1), ModelParams.nominal(model, 1)
    params.body_ipos[0, -1, 0] = 0.01
    physics.reset(np.arange(1), params)
    physics.advance(np.zeros((1, physics.queue_length, 1)), ())
    inertia = model.mj.body_inertia[-1, 1] + 0.1 * 0.01**2
    assert physics.batch.qvel[0, -1] == pytest.approx(0.1 * 9.81 * 0.01 / inertia * model.robot.spec.period_s, rel=0.01)
