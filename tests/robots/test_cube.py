import mujoco
import numpy as np
import pytest

from servoloop.core.errors import Fault
from servoloop.robots import find_robot
from servoloop.robots.so101_cube import arm, task
from servoloop.robots.so101_cube.teacher import SLOPPY, Teacher
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model
from tests.support.rigs import Bench

CUBE = slice(6, 9)  # In qpos.


@pytest.fixture(scope="module")
def robot():
    return find_robot("so101-cube")


def taught_episode(bench, **limits):
    teacher = Teacher()
    return bench.episode(lambda obs: teacher.act(bench.loop.ticks.stepper.history), **limits)


def test_its_arm_is_that_of_so101(robot):
    so101 = find_robot("so101")
    ours, theirs = Model.load(robot).mj, Model.load(so101).mj
    fields = "body_pos body_mass body_ipos body_inertia jnt_axis jnt_range dof_damping dof_armature dof_frictionloss"
    for field in (*fields.split(), "actuator_gainprm", "actuator_forcerange"):
        expected = getattr(theirs, field)
        np.testing.assert_array_equal(getattr(ours, field)[: len(expected)], expected, field)
    assert robot.spec.actuators == so101.spec.actuators
    assert robot.spec.simulation.servos == so101.spec.simulation.servos
    for key in ("mass", "motor", "damping", "friction", "servos", "builds"):
        assert getattr(robot.spec.simulation.randomise, key) == getattr(so101.spec.simulation.randomise, key), key


def test_the_task_knows_where_the_fixed_jaw_ends(robot):
    mj = Model.load(robot).mj
    data = mujoco.MjData(mj)
    for angles in np.random.default_rng(0).uniform(-1.5, 1.5, (5, 5)):
        data.qpos[:5] = angles
        mujoco.mj_kinematics(mj, data)
        pad = data.geom("fixed_pad")
        end = pad.xpos + pad.xmat.reshape(3, 3)[:, 0] * mj.geom("fixed_pad").size[0]
        np.testing.assert_allclose(arm.ARM.forward(angles[None]).point(arm.FIXED_TIP)[0], end, atol=1e-9)


def test_success_means_that_the_cube_is_in_the_air_even_while_it_is_hidden_and_the_reset_puts_it_down(robot):
    env = RobotBatch(robot, 40, seed=0)
    teacher, h, qpos = Teacher(40, SLOPPY), env.stepper.history, env.plant.physics.batch.qpos
    has_ended = np.zeros(40, dtype=bool)
    for _ in range(robot.spec.episode_steps):
        step = env.advance(np.where(has_ended[:, None], task.reset(h), teacher.act(h)))
        has_ended |= step.terminated
    lifted, lifted_at = step.success, qpos[:, CUBE].copy()
    assert lifted.mean() > 0.5
    assert lifted_at[lifted, 2].min() > 0.05
    assert (h.age("cube_x")[lifted] > 1).any()

    for _ in range(round(8 * robot.spec.rate_hz)):
        env.advance(task.reset(h))
    assert (task.ready(h) | task.needs_hand(h)).all()
    assert task.ready(h)[lifted].mean() > 0.9
    places = qpos[lifted & task.ready(h), CUBE]
    assert (np.ptp(places[:, :2], axis=0) > 0.6 * np.ptp(task.AREA, axis=0)).all()
    assert np.median(np.linalg.norm(qpos[lifted, CUBE] - lifted_at[lifted], axis=1)) > 0.09


def test_empty_jaws_never_seem_to_hold_however_they_move(robot):
    env, rng = RobotBatch(robot, 40, seed=1), np.random.default_rng(0)
    h, actions = env.stepper.history, np.zeros((40, 6))
    vigour, persistence = rng.uniform(0.1, 1.5, 40), rng.uniform(0, 0.9, 40)
    for _ in range(100):
        towards_cube_width = np.sign(0.25 - h.value("gripper"))
        fresh = vigour * np.clip(rng.uniform(-2, 2, 40) + 0.5 * towards_cube_width, -1, 1)
        actions[:, arm.JAW] = np.where(rng.random(40) < persistence, actions[:, arm.JAW], fresh)
        env.advance(actions)
        assert not arm.JAWS.grips(h).any()


def test_jammed_jaws_are_no_success_while_the_camera_sees_the_cube_on_the_table(robot):
    h = RobotBatch(robot, 2, seed=0).stepper.history
    h.values[:, :, :6], h.commands[:, :, arm.JAW] = [*task.HOME, 0.2], 0.14
    h.values[:, :, 6:] = 0.2, 0.0, 0.015
    h.ages[:, :, 6:] = np.array([0.05, 2.0])[:, None, None]
    assert task.on_target(h).tolist() == [False, True]


def test_one_glimpse_of_the_cube_under_jammed_jaws_fails_the_episode_however_long_it_is_then_hidden(robot):
    h = RobotBatch(robot, 3, seed=0).stepper.history
    h.values[:, :, :6], h.commands[:] = [*task.HOME, 0.2], [*task.HOME, 0.14]
    h.values[:, :, 6:], h.ages[:, :, 6:] = (0.2, 0.0, 0.015), 0.02
    h.values[1, :, 8] = 0.1  # It is seen in the air.
    h.values[2, 0, :5] = 0, 0.1, 0.2, 1.2, 0  # The hand has only just risen, and the camera lags.
    assert task.ended(h).tolist() == [True, False, False]


def test_a_dive_at_the_table_ends_the_episode_before_the_goals_are_deep_in_it(robot):
    env = RobotBatch(robot, 8, seed=0)
    h, has_ended, deepest = env.stepper.history, np.zeros(8, dtype=bool), 0.0
    env.plant.physics.batch.qpos[:, 6:8] = 0.27, 0.1  # Out of the way.
    for _ in range(50):
        downward = arm.move_hand(h, np.tile([0, 0, -0.1], (8, 1)), roll=0.0, jaw=0.0)
        has_ended |= env.advance(np.where(has_ended[:, None], task.reset(h), downward)).terminated
        deepest = min(deepest, arm.ARM.forward(h.commands[:, -1, :5]).point(arm.FIXED_TIP)[:, 2].min())
    assert has_ended.all() and deepest > -0.017


def test_the_parked_arm_hides_no_cube_that_is_within_reach(robot):
    env = RobotBatch(robot, 100, seed=0)
    h, qpos = env.stepper.history, env.plant.physics.batch.qpos
    qpos[:, 6:8] = np.linspace(task.AREA[0] - task.MARGIN, task.AREA[1] + task.MARGIN, 10).T[
        [0, 1], np.indices((10, 10)).reshape(2, -1).T
    ]
    for _ in range(25):
        env.advance(task.reset(h))
    assert h.age("cube_x").max() < task.LOST_S


def test_bearing_down_on_the_table_or_the_cube_soon_ends_the_episode_and_brisk_motion_does_not(robot):
    env = RobotBatch(robot, 16, seed=0)
    qpos, h = env.plant.physics.batch.qpos, env.stepper.history
    for tick in range(32):
        assert not env.advance(np.tile([1.5, 1.5, -1.5, -1.5, 0, 0], (16, 1)) * (-1) ** (tick // 4)).terminated.any()

    qpos[:, 6:8] = task.arm_pose(h).tip[:, :2]
    qpos[8:, 6:8] = 0.27, 0.1  # Out of the way.
    has_ended, blocked_s = np.zeros(16, dtype=bool), np.zeros(16)
    for tick in range(70):
        height = task.arm_pose(h).tip[:, 2]
        downward = arm.move_hand(h, np.tile([0, 0, -0.1], (16, 1)), roll=0.0, jaw=0.0)
        has_ended |= env.advance(np.where(has_ended[:, None], task.reset(h), downward)).terminated
        is_blocked = (task.arm_pose(h).tip[:, 2] > height - 0.001) & (tick > 5)
        blocked_s += robot.spec.period_s * (is_blocked & ~has_ended)
    assert has_ended.all() and blocked_s.max() < 0.6
    assert not env.stepper.guard.trips.any()


def test_it_runs_unattended_on_the_emulator_and_its_grip_trips_no_servo(robot):
    bench = Bench(robot, servo_setup="lerobot")
    rig = bench.emulated.rig
    places = [rig.data.qpos[CUBE].copy()]
    for _ in range(2):
        assert taught_episode(bench).success
        places.append(rig.data.qpos[CUBE].copy())
    assert np.linalg.norm(np.diff(places, axis=0), axis=1).min() > 0.02
    assert max(row.age[-1] for row in bench.rows) > 1
    assert bench.loop.waited_s == 0 and not rig.attendant.put_back
    assert not [event for event in bench.board.events if "overload" in event]


def test_a_cube_out_of_reach_is_asked_for_and_the_arm_is_sent_nothing_until_it_is_back(robot):
    bench, said = Bench(robot, volts=5.0, start={"cube.x": 0.4}), []
    bench.loop.say = said.append
    places = []
    bench.episode(lambda obs: places.append(bench.emulated.rig.data.qpos[6]) or np.zeros((1, 6)), act_within_s=2.5)
    assert "needs a hand" in said[0] and "x = 17 to 27 cm" in said[0] and "It is at x = 40" in said[0]
    assert bench.emulated.rig.attendant.put_back == 1  # It does so only for a robot that gets no commands.
    assert 0.17 <= places[0] <= 0.27
    assert bench.loop.ticks.armed_s < 3 < bench.loop.waited_s + 0.2
    assert {row.episode for row in bench.rows} == {1}


def test_a_lost_cube_is_no_fault_and_a_dead_camera_is(robot):
    bench, said = Bench(robot), []
    bench.loop.say = said.append
    camera = bench.emulated.feeds["camera"]
    bench.at(1, lambda: camera.hidden.update({"cube_x", "cube_y", "cube_z"}))
    assert taught_episode(bench, ends_within_s=3) is None
    assert "The camera does not see it" in said[0]

    camera.cut = True
    with pytest.raises(Fault, match=r"camera.*went silent"):
        taught_episode(bench)
