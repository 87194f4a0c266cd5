"""The robot inside a user's own program."""

import gc
import os
import signal
import threading
import time
from pathlib import Path

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import SAC

from servoloop import workflows
from servoloop.core.errors import Fault, InputError, Interrupted
from servoloop.core.history import History
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.formats.transitions import find_transitions
from servoloop.hardware.link.frames import Kind
from servoloop.robots import find_robot
from servoloop.sim.model import Model
from servoloop.workflows.embedding import running
from servoloop.workflows.real_env import RealRobotEnv
from tests.support.arms import calibration_file
from tests.support.commands import edit
from tests.support.rigs import Bench, PtyRig

# From the published model, whose gripper frame is our tip.
POSES = [
    ([0.53, -0.8, -1.55, -1.6, 1.8, 1.58], [-0.1706, 0.1136, 0.1912]),
    ([0.41, 0.8, 0.15, 1.44, 1.81, -0.17], [0.1257, -0.0464, -0.0417]),
    ([1.37, -1.63, 0.78, -1.08, 2.08, 0.86], [0.0203, 0.0554, 0.3904]),
    ([-0.77, -0.27, -1.59, -1.25, 1.0, 1.07], [-0.0822, -0.1267, 0.3698]),
]


@pytest.fixture(autouse=True)
def no_long_collection():
    """The emulated robot is a thread of this process, and would fall silent."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def so101():
    return find_robot("so101")


@pytest.fixture(scope="module")
def reaching(tmp_path_factory):
    return Path(workflows.train("so101", out=tmp_path_factory.mktemp("so101") / "run")["policy"])


def tip(rig):
    return rig.data.site("tip").xpos.copy()


@pytest.mark.parametrize(("angles", "published"), POSES)
def test_the_model_and_the_task_put_the_gripper_where_the_published_model_does(so101, angles, published):
    rig = Bench(so101, start=dict(zip(so101.spec.sensor_names, angles, strict=True))).board.rig
    rig.data.qpos[:] = angles
    mujoco.mj_kinematics(Model.load(so101).mj, rig.data)
    assert np.linalg.norm(tip(rig) - published) < 0.002
    history = History.empty(so101.spec, 1, 3)
    history.values[:], history.goal[:] = angles, published
    assert so101.task.observe(history)[0, list(so101.task.observations).index("distance")] < 0.002


def test_the_arm_reaches_its_goals_through_the_bus_and_keeps_off_the_table(so101, reaching):
    bench, contacts = Bench(so101), []
    bench.each_tick = lambda: contacts.append(bench.board.rig.data.ncon)
    assert sum(bench.episode(Policy.load(reaching).act).success for _ in range(5)) >= 4
    assert not any(contacts)


def test_the_goal_is_set_while_it_runs(so101, reaching):
    build = calibration_file(Path("arm.json"), so101)
    with PtyRig(so101) as rig, running(reaching, rig.port, goal=(0.25, 0.1, 0.1), yes=True, calibration=build) as arm:
        for goal in [(0.25, 0.1, 0.1), (0.28, -0.1, 0.2)]:
            arm.goal = goal
            assert arm.wait_until_on_target(10)
            assert np.linalg.norm(tip(rig.board.rig) - goal) < 0.025
        assert arm.readings["shoulder_pan"] > 0.2
        with pytest.raises(InputError, match="outside what"):
            arm.goal = (0.25, 0.0, -0.05)
    assert workflows.log(arm.run)["steps"] > 20


def test_an_exception_in_the_block_disarms_and_a_fault_reaches_the_program(rig, trained):
    with pytest.raises(KeyError), running(trained / "policy.onnx", rig.port, yes=True) as pendulum:
        pendulum.readings["nothing"]
    assert rig.board.events == ["armed", "disarmed by the host"]
    with pytest.raises(Fault, match="stop switch"), running(trained / "policy.onnx", rig.port, yes=True) as pendulum:
        pendulum.wait(0.2)
        rig.board.switch_held = True
        pendulum.wait(30)
    assert rig.board.is_off


def test_a_stop_that_is_not_confirmed_is_raised_once_on_closing_and_kept_in_the_run(rig):
    env = RealRobotEnv("furuta", rig.port, yes=True, out="run")
    env.reset()
    rig.board.ignore = lambda frame: frame.kind == Kind.DISARM
    with pytest.raises(Fault, match="not confirmed, so the watchdog"):
        env.close()
    assert "silent" in Run.open(Path("run")).result()["error"]
    env.close()


def test_a_signal_during_closing_still_waits_for_the_loop_to_stop_the_robot(rig):
    env = RealRobotEnv("furuta", rig.port, yes=True, out="run")
    env.reset()
    for _ in range(15):
        if env.step(np.float32([3]))[3]:
            break
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        env.close()
    assert rig.board.events == ["armed", "disarmed by the host"]
    assert workflows.log("run")["steps"] == rig.board.count(Kind.WRITE)


def test_once_the_robot_has_stopped_a_second_signal_reaches_the_program(rig):
    env = RealRobotEnv("furuta", rig.port, yes=True)
    env.reset()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert rig.wait_until_off() == "disarmed by the host"
        time.sleep(0.2)
    with pytest.raises(Interrupted):
        env.close()


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_real_robot_passes_gymnasiums_checker_and_does_not_wait_for_a_slow_learner(rig):
    with RealRobotEnv("furuta", rig.port, yes=True) as env:
        check_env(env, skip_close_check=True)
        env.reset()
        last_obs, last_reward, *_, info = env.step(np.float32([99]))
        assert info["applied"] == 5
        time.sleep(0.2)
        obs, reward, terminated, truncated, info = env.step(np.float32([1]))
        assert (obs.tolist(), reward, terminated, truncated) == (last_obs.tolist(), last_reward, False, True)
        assert info["late_ticks"] >= 5
        assert rig.wait_until_off() == "disarmed by the host"


def test_a_library_that_learns_after_each_reset_gets_whole_episodes_of_true_steps(folder):
    edit(folder / "robot.toml", "seconds = 6", "seconds = 0.4")
    edit(folder / "robot.toml", "hold_s = 2", "hold_s = 0.1")
    with RealRobotEnv(folder, "emulator", out="run") as env:
        model = SAC("MlpPolicy", env, train_freq=(1, "episode"), learning_starts=1, policy_kwargs={"net_arch": [8]})
        model.train = lambda **_: time.sleep(1.3)
        model.learn(50)
    stored, run = model.replay_buffer, Run.open(Path("run"))
    obs, next_obs = stored.observations[: stored.pos, 0], stored.next_observations[: stored.pos, 0]
    moved = (obs != next_obs).any(axis=1)
    assert moved.sum() >= 40 and stored.timeouts[: stored.pos, 0][~moved].all()
    logged = find_transitions(Log(run.log).steps(), find_robot(folder))
    for before, after in zip(obs[moved], next_obs[moved], strict=True):
        nearest = np.abs(logged.next_obs - after).sum(axis=1).argmin()
        np.testing.assert_allclose(logged.next_obs[nearest], after, atol=1e-4)
        np.testing.assert_allclose(logged.obs[nearest, :3], before[:3], atol=0.012)
