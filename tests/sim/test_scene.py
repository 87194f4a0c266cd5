"""Starts, floors, shoves and the simulator's own state, on a puck whose motion has a closed form."""

import numpy as np
import pytest

from servoloop.core.errors import Fault, InputError
from servoloop.core.robot import Robot
from servoloop.emulator.preset import Preset
from servoloop.emulator.rig import Rig
from servoloop.scaffold.check import find_problems
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.gym_view import RobotEnv
from servoloop.toolkit import clock_phase

MODEL = """<mujoco><option timestep="0.002" cone="elliptic"/><worldbody>
  <geom name="floor" type="plane" size="0 0 1" friction="1"/>
  <body name="puck" pos="0 0 0.01"><freejoint name="free"/><site name="puck"/>
    <geom type="box" size="0.1 0.1 0.01" friction="2"/></body>
  <body pos="5 0 1"><joint name="wheel" damping="0.1"/><geom size="0.05" contype="0" conaffinity="0"/></body>
</worldbody>
<actuator><motor name="wheel" joint="wheel"/></actuator>
<sensor><framepos name="position" objtype="site" objname="puck"/>
  <framelinvel name="velocity" objtype="site" objname="puck"/>
  <framezaxis name="normal" objtype="site" objname="puck"/></sensor>
<keyframe><key name="aloft" qpos="0 0 100 1 0 0 0 0.7"/></keyframe></mujoco>"""
SPEC = """format = 1
name = "puck"
rate_hz = 50
episode = { seconds = 2, hold_s = 0.02 }
sensors = [{ name = "wheel", counts_per_turn = 4096 }]
actuators = [{ name = "wheel", unit = "N*m", min = -0.1, max = 0.1, supply = 0.1 }]
[simulation]
"""
TASK = """import numpy as np
OBSERVATIONS, GOALS, PRIVILEGED = {"wheel": "rad"}, {"x": "m"}, {"x": "m", "y": "m", "z": "m"}
def observe(h): return h.values[:, -1]
def reward(h): return {"one": np.ones(len(h.goal)), "wheel": -abs(h.value("wheel"))}
def ended(h): return np.zeros(len(h.goal))
on_target = ready = ended
def reset(h): return 0 * h.commands[:, -1]
def draw_goals(rng, count): return rng.random((count, 1))
def observe_privileged(h, sim): return sim.sensor("position")
"""


@pytest.fixture
def puck(tmp_path):
    def load(simulation="", task=""):
        for name, text in (("model.xml", MODEL), ("robot.toml", SPEC + simulation), ("task.py", TASK + task)):
            (tmp_path / name).write_text(text)
        return Robot.load(tmp_path)

    return load


def coast(batch, ticks):
    return [batch.step(np.zeros((len(batch.obs), 1))) for _ in range(ticks)]


def test_a_free_body_starts_anywhere_in_its_area_and_all_else_at_the_keyframe(puck):
    batch = RobotBatch(puck('keyframe = "aloft"\nstart = { "free.x" = [0.1, 0.3], "free.y" = [-0.2, 0.0] }'), 200, 0)
    assert batch.privileged.min(axis=0) == pytest.approx([0.1, -0.2, 100], abs=0.01)
    assert batch.privileged.max(axis=0) == pytest.approx([0.3, 0.0, 100], abs=0.01)
    assert batch.obs == pytest.approx(0.7, abs=0.002)


def test_only_practice_starts_at_the_practice_speed(puck):
    robot = puck('keyframe = "aloft"\nstart_speed = { "free.x" = [1, 1] }\npractice_speed = { "free.x" = [3, 3] }')
    for practice, expected in ((False, {1}), (True, {1, 3})):
        batch = RobotBatch(robot, 20, 0, practice)
        coast(batch, 50)
        assert set(batch.privileged[:, 0].round(1)) == expected


def test_a_puck_slides_as_far_as_its_start_speed_and_its_floor_allow(puck):
    batch = RobotBatch(puck('start_speed = { "free.x" = [1, 1] }\nrandomise.floor_friction = [0.2, 0.5]'), 30, 0)
    coast(batch, 40)
    friction = 1 / (2 * 9.81 * batch.privileged[:, 0])
    assert (friction.min(), friction.max()) == pytest.approx((0.2, 0.5), abs=0.04)


def test_a_puck_lies_flat_on_a_slope_and_slides_down_it_by_newtons_law(puck):
    ranges = 'start = { "free.x" = [1, 1] }\nrandomise = { floor_friction = [0.05, 0.05], slope = 0.4 }'
    batch = RobotBatch(puck(ranges), 20, 0)
    normals = batch.plant.truth.sensor("normal")
    slopes = np.arccos(normals[:, 2])
    coast(batch, 25)
    expected = np.maximum(0, 9.81 * (np.sin(slopes) - 0.05 * np.cos(slopes)) * 0.5)
    assert np.linalg.norm(batch.plant.truth.sensor("velocity"), axis=1) == pytest.approx(expected, abs=0.03)
    assert 0.3 < slopes.max() <= 0.4
    assert normals[:, :2].min(axis=0).max() < 0 < normals[:, :2].max(axis=0).min()


def test_shoves_come_as_often_and_as_hard_as_stated(puck):
    batch = RobotBatch(puck('keyframe = "aloft"\nshoves.free = { speed = 0.3, every_s = 0.5 }'), 100, 0)
    velocities = [coast(batch, 1) and batch.plant.truth.sensor("velocity")[:, :2] for _ in range(51)]
    changes = np.linalg.norm(np.diff(velocities, axis=0), axis=2)
    assert (changes > 1e-9).sum() == pytest.approx(200, abs=40)
    assert changes.max() == pytest.approx(0.3, abs=0.01)


def test_the_mean_and_the_smoothed_speed_of_a_fall_are_exact(puck):
    batch = RobotBatch(puck('keyframe = "aloft"'), 1, 0)
    batch.plant.truth.smoothed("velocity", 0.2)
    coast(batch, 50)
    assert batch.plant.truth.mean("velocity")[0, 2] == pytest.approx(-9.81 * 0.51)
    lag_s = 0.2 * (1 - np.exp(-5)) - 0.01  # Half a tick less, since each tick's newest sample is taken in.
    assert batch.plant.truth.smoothed("velocity", 0.2)[0, 2] == pytest.approx(-9.81 * (1 - lag_s), abs=0.005)


def test_training_functions_judge_in_simulation_and_the_measurable_ones_on_the_robot(puck):
    task = """
def training_reward(h, sim): return {"height": sim.sensor("position")[:, 2], "rest": np.full(len(h.goal), 2.0)}
def training_ended(h, sim): return sim.sensor("position")[:, 2] < 99
def training_on_target(h, sim): return sim.sensor("position")[:, 2] > 99.9
"""
    robot = puck('keyframe = "aloft"', task)
    batch = RobotBatch(robot, 1, 0)
    steps = coast(batch, 23)
    assert [bool(step.terminated[0]) for step in steps] == [False] * 22 + [True]  # A metre's fall takes 0.452 s.
    assert steps[-1].next_privileged[0, 2] < 99 and batch.privileged[0, 2] == 100
    assert steps[-1].reward[0] == pytest.approx(steps[-1].next_privileged[0, 2] + 2)
    assert set(steps[-1].reward_terms) == {"height", "rest"}
    assert robot.task.judge(batch.stepper.history, batch.plant.truth).on_target[0]
    on_the_robot = robot.task.judge(batch.stepper.history)
    assert on_the_robot.reward[0] == pytest.approx(0.3, abs=0.002) and not on_the_robot.on_target[0]


def test_privileged_inputs_are_no_part_of_a_policys_signature(puck):
    with_them = puck().signature()
    assert puck(task="del PRIVILEGED, observe_privileged\n").signature() == with_them


@pytest.mark.parametrize(("practice", "changes"), [(True, 200), (False, 0)])
def test_goals_change_within_an_episode_only_in_training(puck, practice, changes):
    batch = RobotBatch(puck("new_goal_every_s = 0.5"), 100, 0, practice)
    goals = [coast(batch, 1) and batch.stepper.history.goal.copy() for _ in range(51)]
    assert (np.diff(goals, axis=0) != 0).sum() == pytest.approx(changes, rel=0.2)


def test_episodes_start_at_every_phase_of_a_clock_as_on_a_robot(puck):
    batch = RobotBatch(puck(), 400, 0)
    before = clock_phase(batch.stepper.history, 1.85)
    assert np.histogram(before, 4, (0, 2 * np.pi))[0].min() > 70
    coast(batch, 1)
    assert (clock_phase(batch.stepper.history, 1.85) - before) % (2 * np.pi) == pytest.approx(2 * np.pi * 1.85 / 50)


def test_one_diverged_robot_is_reset_alone_and_many_are_a_fault(puck):
    robot = puck('keyframe = "aloft"')
    batch, untouched = RobotBatch(robot, 8, 0), RobotBatch(robot, 8, 0)
    coast(batch, 5)
    before = batch.privileged.copy()
    batch.plant.physics.batch.qvel[3, 0] = np.nan
    (step,) = coast(batch, 1)
    assert step.truncated.tolist() == [index == 3 for index in range(8)] and not step.terminated.any()
    assert (step.next_privileged[3] == before[3]).all() and batch.privileged[3, 2] == 100
    coast(batch, 3), coast(untouched, 9)
    assert (np.delete(batch.privileged, 3, axis=0) == np.delete(untouched.privileged, 3, axis=0)).all()
    batch.plant.physics.batch.qvel[:4, 0] = 1e12
    with pytest.raises(Fault, match="diverged"):
        coast(batch, 1)


def test_a_restored_batch_goes_on_exactly(puck):
    ranges = "new_goal_every_s = 0.1\nshoves.free = { speed = 1, every_s = 0.1 }\n"
    ranges += "randomise = { floor_friction = [0.1, 0.5], slope = 0.3 }"
    robot = puck(ranges, 'def observe_privileged(h, sim): return sim.smoothed("velocity", 0.1) + sim.mean("position")')
    first, second = RobotBatch(robot, 4, 0, True), RobotBatch(robot, 4, 1, True)
    coast(first, 10)
    second.restore(first.state())
    coast(first, 10), coast(second, 10)
    assert (first.privileged == second.privileged).all()


@pytest.mark.parametrize(
    ("simulation", "task", "message"),
    [
        ('keyframe = "alof"', "", 'no key.* "alof".*aloft'),
        ("shoves.wheel = { speed = 1, every_s = 1 }", "", "for free joints"),
        ("start.free.height = [0, 1]", "", 'no axis "height"'),
        ("randomise.centre = { pock = 0.1 }", "", 'no body "pock"'),
        ("", "del PRIVILEGED", "go together"),
        ("", 'def observe_privileged(h, sim): return sim.sensor("positon")', 'no sensor "positon".*position'),
        ("", 'def reward(h): return {"flat": 1.0}', 'shape .* for "flat"'),
        ("", 'MIRROR = {"whel": "-wheel"}', 'names "whel"'),
        ("", 'MIRROR = {"x": "wheel"}', "another kind"),
        ("", 'MIRROR = {"x": "y", "y": "-x"}', "two different images"),
    ],
)
def test_a_mistake_is_named(puck, simulation, task, message):
    with pytest.raises((InputError, Fault), match=message):
        RobotBatch(puck(simulation, task), 2, 0)


def test_a_free_bodys_axis_may_be_unquoted_in_any_case_and_after_its_body(puck):
    batch = RobotBatch(
        puck("start = { puck.X = [2, 2], free.y = [3, 3] }\nshoves.puck = { speed = 1, every_s = 9 }"), 1, 0
    )
    assert batch.privileged[0] == pytest.approx([2, 3, 0.01])


def test_check_asks_for_the_axis_of_a_free_joint(puck):
    assert any('"free.x"' in each for each in find_problems(puck("start.free = [0, 1]")))


@pytest.mark.parametrize("has_pair", [False, True])
def test_the_emulators_floor_has_the_middle_friction_of_trainings(puck, has_pair):
    robot = puck('start_speed = { "free.x" = [1, 1] }\nrandomise.floor_friction = [0.2, 0.4]')
    if has_pair:
        pair = '<contact><pair geom1="floor" geom2="box" friction="2 2"/></contact></mujoco>'
        (robot.folder / "model.xml").write_text(MODEL.replace('type="box"', 'name="box" type="box"')[:-9] + pair)
    rig, batch = Rig(robot, Preset()), RobotBatch(robot, 20, 0)
    rig.data.qvel[0] = 1.0
    for _ in range(600):
        rig.step()
    coast(batch, 30)
    in_training = 1 / (2 * 9.81 * batch.privileged[:, 0])
    assert 1 / (2 * 9.81 * rig.data.qpos[0]) == pytest.approx(0.3, abs=0.02)
    assert (in_training.min(), in_training.max()) == pytest.approx((0.2, 0.4), abs=0.04)


def test_a_nan_in_a_diverged_robots_last_step_stays_out_of_its_smoothed_sensors(puck, monkeypatch):
    batch = RobotBatch(puck(task='def observe_privileged(h, sim): return sim.smoothed("velocity", 0.1)'), 8, 0)
    physics = batch.plant.physics
    advance = physics.advance

    def diverging(*arguments, **named):
        recorded = advance(*arguments, **named)
        physics.batch.qvel[3, 0] = np.nan
        return recorded

    monkeypatch.setattr(physics, "advance", diverging)
    (step,) = coast(batch, 1)
    assert step.truncated.tolist() == [index == 3 for index in range(8)]


def test_a_batch_restored_just_before_a_divergence_gives_the_same_reward(puck):
    first, second = RobotBatch(puck(), 8, 0), RobotBatch(puck(), 8, 1)
    coast(first, 2)
    second.restore(first.state())
    first.plant.physics.batch.qvel[3, 0] = second.plant.physics.batch.qvel[3, 0] = np.nan
    assert coast(first, 1)[0].reward.tolist() == coast(second, 1)[0].reward.tolist()


def test_the_gymnasium_view_gives_the_training_reward_and_ending(puck):
    task = """
def training_reward(h, sim): return sim.sensor("position")[:, 2]
def training_ended(h, sim): return sim.sensor("position")[:, 2] < 99.999
"""
    env = RobotEnv(puck('keyframe = "aloft"', task).folder)
    env.reset(seed=0)
    _, reward, terminated, _, _ = env.step(np.zeros(1))
    assert terminated and reward == pytest.approx(100, abs=0.01)
