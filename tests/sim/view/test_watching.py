"""`eval --view`, with a script in place of the window and of the person at it."""

import signal
import sys

import gymnasium
import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.errors import InputError, Interrupted
from servoloop.core.goal import is_allowed
from servoloop.robots import find_robot, find_target
from servoloop.sim.view import screens, watching, window
from servoloop.sim.view.goal_keys import GoalKeys
from servoloop.system.signals import StopRequest
from tests.support.released import stored


class ScriptedWindow:
    """`script` has, by tick, a key, or a function of the window."""

    script = {}  # noqa: RUF012
    selected_body = 0
    size = 1.0

    def __init__(self, model, data, keys):
        self.model, self.data, self.marks = model, data, screens.mujoco.MjvScene(model, 5)
        self.is_open, self.is_closed, self.ticks, self.status = True, False, 0, {}
        ScriptedWindow.last = self

    def take_keys(self):
        self.ticks += 1
        event = self.script.get(self.ticks, "")
        return [event if isinstance(event, str) else event(self) or ""]

    def show(self, status, help_):
        self.status, self.help = status, help_

    def close(self):
        self.is_closed = True


@pytest.fixture
def script(monkeypatch):
    monkeypatch.setenv("DISPLAY", "unused")
    monkeypatch.setattr(screens, "Window", ScriptedWindow)
    monkeypatch.setattr(ScriptedWindow, "script", {})
    monkeypatch.setattr(watching, "time", SleeplessClock())
    monkeypatch.setattr(screens, "time", watching.time)
    return ScriptedWindow.script


class SleeplessClock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def watch_idle(name):
    """Returns the show, once the script has closed its window."""
    with watching.open_show(find_target(name), 0) as show:
        actions = np.zeros((1, len(show.env.signature.actions)))
        list(show.episodes(lambda obs: actions, StopRequest()))
    return show


def test_an_undisturbed_episode_takes_its_own_time_and_scores_as_without_a_window(script):
    policy, spec = stored("furuta.onnx"), find_robot("furuta").spec
    watched, plain = workflows.evaluate(policy, episodes=1, view=True), workflows.evaluate(policy, episodes=1)
    assert watched.pop("disturbed_episodes") == 0 and watched.keys() == plain.keys()
    assert (watched["return_mean"], watched["success_rate"]) == (
        pytest.approx(plain["return_mean"]),
        plain["success_rate"],
    )
    assert watching.time.now == pytest.approx(ScriptedWindow.last.ticks * spec.period_s)
    assert ScriptedWindow.last.is_closed


@pytest.mark.parametrize("name", ["furuta", "so101", "duck", "Hopper-v5"])
def test_a_push_moves_the_robot_and_then_lets_go(script, name):
    poses = []
    for key in ("", "space"):
        script.update({2: key, 20: "x"})
        show = watch_idle(name)
        poses.append(ScriptedWindow.last.data.qpos.copy())
    assert np.abs(poses[1] - poses[0]).max() > 1e-4
    assert show.screen.was_disturbed and not show.screen._simulation.wrenches().any()


def test_a_drag_with_the_mouse_reaches_the_simulation(script):
    def drag(window):
        window.show = lambda *texts: window.data.xfrc_applied.__setitem__((1, 2), 200.0)

    script.update({1: drag, 6: "x"})
    watch_idle("duck")
    assert ScriptedWindow.last.data.qpos[2] > 0.5


def test_keys_change_the_goal_that_the_policy_sees_and_it_outlasts_the_episode(script):
    duck = find_robot("duck")
    script.update({1: "z", 2: "up", 3: "w", 4: "e", 5: "x"})
    env = watch_idle("duck").env
    (_, fastest), _, (sharpest_right, _) = duck.task.goal_limits.values()
    goal = [fastest / 2, 0, sharpest_right / 4]
    assert env.stepper.history.goal[0] == pytest.approx(goal)
    assert ScriptedWindow.last.status["forward"] == f"{goal[0]:+.2f} m/s" and "Q/E" in ScriptedWindow.last.help
    env.restart(np.ones(1, dtype=bool))
    assert env.stepper.history.goal[0] == pytest.approx(goal)


@pytest.mark.parametrize("name", ["so101", "duck"])
def test_no_keys_lead_to_a_goal_that_the_task_does_not_allow(name):
    robot, rng = find_robot(name), np.random.default_rng(0)
    keys, seen = GoalKeys(robot, rng), set()
    goal = robot.task.draw_goals(rng, 1)[0] * (not robot.task.goal_limits)
    for key in np.repeat(rng.choice(list("wsadqe"), 40), 6):
        goal = keys.after(key, goal)
        assert is_allowed(robot, goal)
        seen.add(tuple(goal))
    assert len(seen) > 30


def test_closing_the_window_or_a_signal_ends_it_with_the_episodes_so_far(script):
    policy = stored("furuta.onnx")
    script[3] = lambda window: setattr(window, "is_open", False)
    assert workflows.evaluate(policy, view=True)["episodes"] == 0
    script.clear()
    script[find_robot("furuta").spec.episode_steps + 2] = lambda window: signal.raise_signal(signal.SIGINT)
    with pytest.raises(Interrupted) as raised:
        workflows.evaluate(policy, view=True)
    assert raised.value.result["episodes"] >= 1 and ScriptedWindow.last.is_closed


class Drawing(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1.0, 1.0, (1,))
    frames = 0

    def __init__(self, modes, render_mode=None):
        self.metadata, self.render_mode = {"render_modes": modes, "render_fps": 4}, render_mode

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        Drawing.frames += self.render_mode == "human"
        return action.astype(np.float32), 1.0, Drawing.frames % 3 == 0, False, {}


def test_an_environment_without_mujoco_draws_itself_or_is_refused(script):
    drawn = find_target(lambda render_mode=None: Drawing(["human"], render_mode))
    with watching.open_show(drawn, 0) as show:
        episode = next(show.episodes(lambda obs: obs, StopRequest()))
    assert (episode.total_reward, Drawing.frames, watching.time.now) == (3, 3, 0.75)
    blind = find_target(lambda render_mode=None: Drawing([], render_mode))
    with pytest.raises(InputError, match='no render mode "human"'), watching.open_show(blind, 0):
        pass


def test_macos_without_mjpython_is_told_so(monkeypatch):
    import mujoco.viewer  # noqa: F401 - before the platform is another

    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(InputError, match="mjpython -m servoloop"):
        window.Window(None, None)
