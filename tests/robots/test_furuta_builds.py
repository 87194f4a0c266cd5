"""`furuta` covers the recorded machines as well as its data sheet: in training, in its reset and in `eval --twin`."""

from dataclasses import replace

import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.emulator.preset import load_preset
from servoloop.formats.twin import save_twin
from servoloop.robots import find_robot
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model
from servoloop.sim.randomise import DomainRandomiser
from tests.support.commands import edit
from tests.support.rigs import Bench

ARM_KG = 0.095


def twin_with(name, value):
    errors = {"error_before": 1.0, "error_after": 0.1, "motion": 1.0}
    return Twin(robot="furuta", values={name: value}, priors=[0.3], covariance=[[1e-12]], **errors)


def arms_and_cables(robot):
    params = DomainRandomiser(Model.load(robot)).sample(np.random.default_rng(0), 2000)
    return params.body_mass[:, 1] / ARM_KG, params.jnt_stiffness[:, 0]


@pytest.mark.parametrize(("arm", "cable"), [(1.0, 0.0), (0.58, 3e-4), (0.39, 2.6e-3)])
def test_training_often_meets_each_known_machine(arm, cable):
    arms, cables = arms_and_cables(find_robot("furuta"))
    assert np.mean((np.abs(arms / arm - 1) < 0.15) & (np.abs(cables - cable) < 6e-4)) > 0.02


def test_the_tasks_mirror_is_that_of_reversed_angles_and_commands():
    robot, rng = find_robot("furuta"), np.random.default_rng(0)
    task, batch = robot.task, RobotBatch(robot, 16, 0, practice=True)
    for _ in range(5):
        batch.step(rng.uniform(-5, 5, (16, 1)))
    history = batch.stepper.history
    reversed_history = replace(history, values=-history.values, commands=-history.commands)
    assert task.observe(reversed_history) == pytest.approx(task.mirror.obs(task.observe(history)))
    assert task.judge(reversed_history, None).reward == pytest.approx(task.judge(history, None).reward)
    assert task.mirror.actions(np.ones(1)) == -1


def test_no_build_is_drawn_about_a_twin():
    arms, cables = arms_and_cables(replace(find_robot("furuta"), twin=twin_with("mass.arm", np.log(0.5))))
    assert arms == pytest.approx(0.5, rel=0.06)
    assert not cables.any()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [("mass.arms = [0.75, 1]", '"mass.arms"'), ("mass.arm = [0, 1]", "above 0"), ("mass.arm = [2, 1]", "low <= high")],
)
def test_a_build_that_makes_no_sense_is_refused(folder, wrong, cause):
    edit(folder / "robot.toml", "mass.arm = [0.75, 1.05]", wrong)
    with pytest.raises(InputError, match=cause):
        arms_and_cables(Robot.load(folder))


@pytest.mark.parametrize("name", ["qube-swing", "qube-balance"])
@pytest.mark.parametrize("changes", [{}, {"motor": 1.5, "delay_ms": 30}])
def test_a_recorded_machine_is_reset_from_a_wild_swing_and_stays_still(name, changes):
    robot = find_robot("furuta")
    bench = Bench(robot, load_preset(robot, name).model_copy(update=changes))

    def pump(obs):
        return -5 * np.sign(obs[:, 4:5] * obs[:, 1:2] + 1e-9)

    def reset(obs):
        return robot.task.reset(bench.loop.ticks.stepper.history)

    bench.episode(pump, act_within_s=1.5)
    bench.episode(reset, act_within_s=2)
    assert np.abs(bench.board.rig.data.qvel).max() < 0.5
    assert bench.board.rig.hardest_strike == 0


def test_eval_scores_a_policy_in_the_twin_that_it_is_given(trained, tmp_path):
    policy = trained / "policy.onnx"
    save_twin(twin_with("motor.motor", np.log(0.01)), tmp_path / "twin.json")
    assert workflows.evaluate(policy, episodes=4, twin=tmp_path / "twin.json")["return_mean"] < 5
    assert workflows.evaluate(policy, episodes=4)["return_mean"] > 50
