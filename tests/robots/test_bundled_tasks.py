"""The bundled tasks agree with their models, and with the tasks that released policies were trained on."""

import runpy

import mujoco
import numpy as np
import pytest

from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.formats.policy.ranges import range_histories
from servoloop.robots import BUNDLED, find_robot
from tests.support.commands import ROOT
from tests.support.mechanisms import assert_moves_as_the_model


def test_so101s_figures_are_its_models():
    task = runpy.run_path(BUNDLED["so101"] / "task.py")
    model = mujoco.MjModel.from_xml_path(str(BUNDLED["so101"] / "model.xml"))
    positions = np.random.default_rng(0).uniform(-np.pi, np.pi, (50, 5))
    assert_moves_as_the_model(task["ARM"], model, "tip", positions, atol=1e-12)
    assert task["PAN_AXIS_X"] == model.body("shoulder").pos[0]


def test_furutas_reward_is_whole_at_rest_upright_and_always_pays_for_slowing_a_spin_or_a_chatter(furuta):
    def rewards(angle=np.pi, speed=0.0, volts=0.0):
        angle, speed, volts = (each[:, None] for each in np.broadcast_arrays(np.atleast_1d(angle), speed, volts))
        history = History.empty(furuta.spec, len(angle), goals=0)
        history.values[:, :, history.sensors.index("pendulum")] = angle + speed * history.times
        history.commands[:, :, 0] = volts * (-1) ** np.arange(history.times.shape[1])
        return furuta.task.reward(history)

    assert rewards(angle=[0, np.pi, -np.pi]) == pytest.approx([0, 1, 1])
    spinning, chattering = rewards(speed=np.arange(0.0, 60, 10)), rewards(volts=np.arange(6.0))
    assert (spinning[1:] < 0.9 * spinning[:-1]).all()
    assert (np.diff(chattering) < 0).all()
    assert chattering[3] < 0.8  # Chatter of 3 V trips the stall check.


@pytest.mark.parametrize(("name", "released", "atol"), [("furuta", "my-pendulum", 0), ("so101", "my-arm", 1e-12)])
def test_a_bundled_task_gives_what_the_released_one_gave(name, released, atol):
    robot, earlier = find_robot(name), Robot.load(ROOT / "tests/released/0.1.0" / released)
    rng = np.random.default_rng(0)
    within, beyond, at_start = (range_histories(earlier, 300) for _ in range(3))
    beyond.values[:] += rng.uniform(-7, 7, beyond.values[:, :1].shape)
    beyond.goal[:] *= rng.uniform(0.5, 1.5, beyond.goal.shape)
    start = np.array([np.mean(robot.spec.simulation.start[sensor]) for sensor in robot.spec.sensor_names])
    at_start.values[:] = start + rng.normal(0, 0.1, at_start.values[:, :1].shape)
    at_start.values[:] += rng.normal(0, 0.004, at_start.values.shape)
    at_start.commands[:] = start[robot.spec.driven] + rng.normal(0, 0.05, at_start.commands.shape)
    histories = History.joined([within, beyond, at_start])

    # The released pendulum's reset did not suit light arms, and its reward let a spin go on. No policy sees either.
    for function in ("reward", "reset") if name == "so101" else ():
        given, expected = getattr(robot.task, function)(histories), getattr(earlier.task, function)(histories)
        np.testing.assert_allclose(given, expected, rtol=0, atol=atol)
    # The released arm also waited for its gripper, which may be holding something.
    gripper_at_home = History.joined([histories])
    if name == "so101":
        gripper_at_home.commands[:, :, -1] = start[-1]
        assert (earlier.task.ready(gripper_at_home) != earlier.task.ready(histories)).any()
    for function, seen in {"ended": histories, "on_target": histories, "ready": gripper_at_home}.items():
        expected = getattr(earlier.task, function)(seen)
        assert 0 < expected.mean() < 1
        np.testing.assert_array_equal(getattr(robot.task, function)(histories), expected)
    np.testing.assert_array_equal(robot.task.allows_goal(histories), earlier.task.allows_goal(histories))
    np.testing.assert_allclose(robot.task.observe(histories), earlier.task.observe(histories), rtol=2e-7, atol=atol)
