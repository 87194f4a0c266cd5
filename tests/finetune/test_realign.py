"""The actor learns to allow for a camera's offset that the twin has found."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from servoloop.core.twin import Twin
from servoloop.finetune.strategies import realign
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from servoloop.sim.envs.robot_batch import RobotBatch


def off_by(metres):
    errors = {"error_before": 1, "error_after": 1, "motion": 1}
    return Twin(robot="so101-cube", values={"offset.cube_y": metres}, priors=[0.015], covariance=[[1e-12]], **errors)


def test_only_an_offset_that_training_did_not_cover_calls_for_a_teacher():
    robot = find_target("so101-cube").robot

    def shifts(now, before=None):
        teachers = realign.possible_teachers(replace(robot, twin=off_by(now)), None, before and off_by(before))
        return [round(each.offsets.sum(), 3) for each in teachers]

    assert (shifts(0.003), shifts(0.02), shifts(0.02, 0.019), shifts(0.02, 0.012)) == (
        [],
        [0.02],
        [0.02],
        [0.008, 0.02],
    )


def test_a_realigned_actor_turns_to_where_the_cube_truly_is(monkeypatch):
    monkeypatch.setattr(realign, "ROBOTS", 24)
    monkeypatch.setattr(realign, "UPDATES", 400)
    target = find_target("so101-cube")
    robot = replace(target.robot, twin=off_by(0.04))
    aside = list(robot.task.observations).index("aside")
    turns_to_cube = SimpleNamespace(act=lambda obs: np.outer(-np.tanh(2 * obs[:, aside]), np.eye(6)[0]))
    training = Training(target, resolve_settings(target, None, {"algo": "sac", "teacher": "", "envs": 1, "threads": 1}))
    (teacher,) = realign.possible_teachers(robot, turns_to_cube, None)
    realign.imitate(training.learner, training.act, teacher, np.random.default_rng(0), lambda: None)

    def bearing_error(act):
        env = RobotBatch(robot, 16, seed=1)
        for _ in range(40):
            env.advance(act(env.obs) * np.eye(6)[0])
        pan, (x, y) = env.plant.physics.batch.qpos[:, 0], env.plant.physics.batch.qpos[:, 6:8].T
        return abs(np.mean(pan + np.arctan2(y, x - 0.0388)))

    assert bearing_error(training.act) < 0.06 and bearing_error(turns_to_cube.act) > 0.15
    training.close()
