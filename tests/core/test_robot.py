import re

import numpy as np
import pytest

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.sim.envs.robot_batch import RobotBatch
from tests.support.commands import edit


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("rate_hz = 50", "rate_hx = 50", ['"rate_hx"', 'Did you mean "rate_hz"']),
        ("margin = 0.8", "marjin = 0.8", ["actuators.0.travel.marjin", 'Did you mean "margin"']),
        ("rate_hz = 50", 'rate_hz = "50"', ['"rate_hz"', "valid number"]),
        ("rate_hz = 50", "rate_hz = true", ['"rate_hz"', "valid number"]),
        ("rate_hz = 50", "rate_hz = nan", ['"rate_hz"', "finite"]),
        ("rate_hz = 50", "rate_hz = = 50", ["line 5"]),
        ("max = 5", "max = 15", ["actuators.0", "supply of 12"]),
        ('unit = "rad"', 'unit = "deg"', ["sensors.0.unit", "'rad'"]),
        ('sensor = "arm"', 'sensor = "arn"', ['Did you mean "arm"']),
        ("format = 1", "format = 2", ['"format"']),
        ("watchdog_ms = 100", "watchdog_ms = 10", ["watchdog_ms", "40 or more"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(folder, old, new, words):
    edit(folder / "robot.toml", old, new)
    with pytest.raises(InputError) as raised:
        Robot.load(folder)
    for word in [str(folder / "robot.toml"), *words]:
        assert word in str(raised.value)


def test_files_as_windows_saves_them_mean_the_same(folder, furuta):
    edit(folder / "robot.toml", 'unit = "rad"', 'unit = "Rad"')
    edit(folder / "robot.toml", "watchdog_ms = 100", "watchdog_ms = 100.0")
    edit(folder / "robot.toml", "sign = 1", "sign = 1.0")
    for name in ("robot.toml", "task.py", "model.xml"):
        (folder / name).write_text((folder / name).read_text(), encoding="utf-8-sig", newline="\r\n")
    robot = Robot.load(folder)
    assert robot.spec.model_dump() == furuta.spec.model_dump()
    assert robot.signature().fingerprint() == furuta.signature().fingerprint()
    steps = [RobotBatch(each, 2, seed=0).step(np.ones((2, 1))) for each in (robot, furuta)]
    np.testing.assert_array_equal(steps[0].next_obs, steps[1].next_obs)


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("robot.toml", "sign = 1", "sign = -1", "sign -1"),
        ("robot.toml", "supply = 12\nsign = 1", "supply = 12\nsign = -1", "actuator 0"),
        ("robot.toml", "counts_per_turn = 2048", "counts_per_turn = 360", "360 counts"),
        ("robot.toml", "rate_hz = 50", "rate_hz = 100", "100 Hz"),
        ("robot.toml", "max = 5", "max = 4", "actions from"),
        ("task.py", '"arm": "rad"', '"arm": "deg"', r"\[deg\]"),
        ("task.py", '[h.value("arm"), np.cos', '[np.degrees(h.value("arm")), np.cos', 'computes "arm" differently'),
        ("task.py", 'h.command("motor", ago=1)]', 'h.command("motor", ago=2)]', '"earlier_command" differently'),
    ],
)
def test_a_changed_unit_sign_rate_or_observation_changes_the_meaning(folder, furuta, file, old, new, words):
    edit(folder / file, old, new)
    changed = Robot.load(folder).signature()
    assert changed.fingerprint() != furuta.signature().fingerprint()
    assert re.search(words, furuta.signature().difference(changed))


def test_a_reordered_robot_file_is_refused(folder, policy):
    edit(folder / "robot.toml", 'name = "pendulum"', 'name = "swap"')
    edit(folder / "robot.toml", 'name = "arm"', 'name = "pendulum"')
    edit(folder / "robot.toml", 'name = "swap"', 'name = "arm"')
    with pytest.raises(InputError, match=r"sensor 0 = arm .* sensor 0 = pendulum"):
        policy.require(Robot.load(folder))


def test_rewards_comments_and_a_longer_history_leave_the_fingerprint_alone(folder, furuta):
    edit(folder / "task.py", "up**3", "up**4")
    edit(folder / "task.py", "    angle = h.value", "    # A remark.\n    angle = h.value")
    edit(folder / "robot.toml", "hold_s = 2", "hold_s = 2\nhistory = 9")
    assert Robot.load(folder).signature().fingerprint() == furuta.signature().fingerprint()


@pytest.mark.parametrize("reach", ["h.qvel[:, 0]", "h.data.qpos[0]", 'h.value("tip_height")'])
def test_a_task_cannot_reach_what_only_the_simulator_has(folder, reach):
    edit(folder / "task.py", 'h.speed("arm"), h.speed', f"{reach}, h.speed")
    with pytest.raises(InputError, match=r"task\.py, line \d+"):
        Robot.load(folder)


def test_a_task_sees_nothing_but_readings_commands_and_its_goal(furuta):
    history = RobotBatch(furuta, 8, seed=0).stepper.history
    assert set(vars(history)) == {"sensors", "actuators", "times", "values", "commands", "goal", "ages"}
    counts = history.values / furuta.spec.per_count
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def ready", "def readie", "`ready` is missing"),
        ("def reward(h: History) -> Array:", "def reward(h", "SyntaxError"),
        ("up**3 * centred", "np.nan * centred", "`reward` returned NaN"),
        (", axis=1)", ")", "`observe` returned the shape"),
    ],
)
def test_a_broken_task_is_refused_as_it_loads(folder, old, new, words):
    edit(folder / "task.py", old, new)
    with pytest.raises(InputError, match=words):
        Robot.load(folder)


def test_goals_are_drawn_for_each_episode(folder):
    with (folder / "task.py").open("a") as file:
        file.write('\nGOALS = {"arm": "rad"}\ndraw_goals = lambda rng, count: rng.uniform(1, 2, (count, 1))\n')
    edit(folder / "task.py", '[h.value("arm"), np.cos', "[h.goal[:, 0], np.cos")
    env = RobotBatch(Robot.load(folder), 4, seed=0)
    first = env.obs[:, 0]
    steps = [env.step(np.zeros((4, 1))) for _ in range(300)]
    assert ((first >= 1) & (first <= 2)).all()
    assert (steps[-1].next_obs[:, 0] == first).all()
    assert (env.obs[:, 0] != first).all()
