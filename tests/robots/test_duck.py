import importlib.util
import sys
from dataclasses import replace
from types import SimpleNamespace

import mujoco
import numpy as np
import pytest

from servoloop.core.spec.simulation import Simulation
from servoloop.robots import BUNDLED, find_robot
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model


@pytest.fixture(scope="module")
def duck():
    return find_robot("duck")


@pytest.fixture(scope="module")
def exact_duck(duck):
    """With no randomisation and no noise."""
    quiet = {"noise": 0.0, "bias": 0.0, "delay_spread_ms": 0.0, "rate_hz": 1e6}
    sensors = [each.model_copy(update=quiet) if each.source else each for each in duck.spec.sensors]
    fields = {key: getattr(duck.spec, key) for key in type(duck.spec).model_fields}
    simulation = Simulation.model_validate({"keyframe": "home", "servos": {"kind": "ideal"}})
    return replace(duck, spec=type(duck.spec)(**fields | {"sensors": sensors, "simulation": simulation}))


def test_the_duck_has_its_makers_mass_and_stands_where_theirs_does(duck):
    """The figures are from the makers' model, after it has stood at "home" for four seconds."""
    model = Model.load(duck)
    data = mujoco.MjData(model.mj)
    data.qpos[:] = model.rest_pose()
    data.ctrl[model.ctrl_indices()] = [each.pose for each in duck.spec.actuators]
    mujoco.mj_step(model.mj, data, 200 * model.substeps)
    assert model.mj.body_mass.sum() == pytest.approx(2.107, abs=0.002)
    assert data.qpos[:3] == pytest.approx([-0.005, 0.0, 0.160], abs=0.003)
    assert data.joint("left_knee").qpos == pytest.approx(1.406, abs=0.01)


def test_an_action_is_an_offset_from_the_stance_that_is_reached_at_the_goals_speed(exact_duck):
    batch = RobotBatch(exact_duck, 1, 0)
    knee = exact_duck.spec.actuator_names.index("left_knee")
    actions = np.zeros((1, 14))
    actions[0, knee] = -9.0
    goals = [batch.advance(actions) and batch.stepper.applied[0, knee] for _ in range(6)]
    # Each tick closes half of the gap, but no more than 5.2 rad/s allows.
    gaps = [0.346, 0.242, 0.138, 0.069, 0.0345, 0.01725]
    assert goals == pytest.approx(1.368 - 0.45 + np.array(gaps), abs=0.001)
    assert batch.stepper.command(np.zeros((1, 14)))[0, knee] == goals[-1]  # To a reset, zero means stay.


def test_on_a_zero_goal_nothing_that_is_measured_moves_the_legs_until_it_topples(duck):
    batch = RobotBatch(duck, 2, 0)
    batch.stepper.history.goal[:] = [[0, 0, 0], [0, 0.01, 0]]
    standing, walking = batch.advance(np.full((2, 14), 0.01)).next_obs
    assert not standing.any() and np.count_nonzero(walking) > 30
    up_x, gyro_y = (duck.spec.sensor_names.index(name) for name in ("up_x", "gyro_y"))
    for nose_down_rad_s, steps in ((-0.3, True), (0.3, False)):  # It leans back, and is going on or coming forward.
        batch.stepper.history.values[0, -1, [up_x, gyro_y]] = 0.1, nose_down_rad_s
        assert batch.stepper.observe()[0].any() == steps


@pytest.mark.parametrize("veer", [0.3, -0.2])
def test_a_duck_that_veers_is_told_to_turn_the_other_way_however_its_trunk_sways(duck, veer):
    """This one turns as it is told, and `veer` more. A loop with a gain of 1.5 leaves 1 / (1 + 1.5) of that."""
    batch = RobotBatch(duck, 1, 0)
    history, told = batch.stepper.history, list(duck.task.observations).index("turn")
    history.goal[:] = 0.1, 0.0, 0.2
    for tick in range(400):
        turn = batch.stepper.observe()[0, told] + veer
        history.values[:] = np.roll(history.values, -1, axis=1)
        history.values[0, -1, history.sensors.index("gyro_z")] = turn + np.sin(2 * np.pi * 1.85 * tick / 50)
    assert turn - 0.2 == pytest.approx(veer / 2.5, abs=0.003)


def test_the_mirror_image_of_a_walk_is_what_the_simulator_gives_for_mirrored_actions(exact_duck):
    mirror = exact_duck.task.mirror
    batch = RobotBatch(exact_duck, 2, 0)
    batch.stepper.history.goal[:] = [[0.1, 0.08, 0.5], [0.1, -0.08, -0.5]]
    state = batch.state()

    state["plant"]["ticks"][:] = [20_000, 20_500]  # Ten seconds are eighteen cycles and a half.
    batch.restore(state)
    batch.plant.physics.batch.qpos[:, 2] = 1.0  # In the air, where no landing magnifies small differences.
    actions = exact_duck.spec.high * np.random.default_rng(0).uniform(-0.6, 0.6, 14)
    for _ in range(3):
        step = batch.advance(np.array([actions, mirror.actions(actions)]))
    values = np.hstack([step.next_obs, step.next_privileged])
    units = np.array([*exact_duck.task.observations.values(), *exact_duck.task.privileged.values()])
    # The real duck is not quite symmetric, and a joint's speed comes in steps of 0.08 rad/s.
    tolerance = 0.25 * np.abs(values[1]) + np.where(units == "rad/s", 0.16, 0.01)
    assert (np.abs(mirror.obs.followed_by(mirror.privileged)(values[0]) - values[1]) <= tolerance).all()
    assert step.reward[0] == pytest.approx(step.reward[1], abs=0.2)


def test_standing_still_is_a_success_only_on_a_goal_near_zero(exact_duck):
    batch = RobotBatch(exact_duck, 4, 0)
    batch.stepper.history.goal[:] = [[0, 0, 0], [0.05, 0, 0], [0, -0.05, 0], [0, 0, 0.16]]
    steps = [batch.advance(np.zeros((4, 14))) for _ in range(500)]
    assert steps[-1].truncated.all() and steps[-1].success.tolist() == [True, False, False, False]


def test_the_imu_gives_the_up_vector_and_skips_damaged_samples(monkeypatch):
    samples = iter([(None, None, None), (0.0, 0.0, -317.9), (0.0, 5.886, 7.848)])
    chip = type("Chip", (), {"gyro": (0.1, 0.2, 0.3), "gravity": property(lambda _: next(samples))})()
    names = ("IMUPLUS_MODE", *(f"AXIS_REMAP_{end}" for end in ("X", "Y", "Z", "NEGATIVE", "POSITIVE")))
    library = SimpleNamespace(BNO055_I2C=lambda _: chip, **{name: name for name in names})
    monkeypatch.setitem(sys.modules, "adafruit_bno055", library)
    monkeypatch.setitem(sys.modules, "board", SimpleNamespace(I2C=lambda: None))
    found = importlib.util.spec_from_file_location("imu", BUNDLED["duck"] / "imu.py")
    imu = importlib.util.module_from_spec(found)
    found.loader.exec_module(imu)
    expected = {"gyro_x": 0.1, "gyro_y": 0.2, "gyro_z": 0.3, "up_x": 0.0, "up_y": 0.6, "up_z": 0.8}
    assert next(imu.stream()) == pytest.approx(expected)
