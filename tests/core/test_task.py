import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from servoloop.core.errors import Fault, InputError
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.formats.task_source import same_source
from servoloop.sim.envs.robot_batch import RobotBatch
from tests.support.commands import edit
from tests.support.rigs import Bench

GOALS = '\nGOALS = {"arm": "rad"}\ndef draw_goals(rng, count):\n    return rng.uniform(1, 2, (count, 1))\n'
MEDDLING = """
kept, generators = [], []

def spoil(array):
    while array is not None:
        array.flags.writeable = True
        array[...] = 0
        array = array.base

def meddling(function):
    def call(h, *more):
        result = np.array(function(h, *more))
        for array in kept:
            spoil(array)
        for rng in generators:
            rng.random()
        kept[:] = [result]
        if more:
            generators[:] = [h]
            h.bit_generator.state = np.random.default_rng(0).bit_generator.state
        else:
            arrays = [h.value("arm"), h.command("motor", ago=1), h.goal, h.values, h.commands, h.times]
            arrays += [each for each in vars(h).values() if isinstance(each, np.ndarray)]
            kept.extend(arrays)
            for array in arrays:
                spoil(array)
        GOALS.clear()
        return result
    return call

for name in ("observe", "reward", "ended", "on_target", "reset", "ready", "draw_goals"):
    globals()[name] = meddling(globals()[name])
"""


def append(folder, text):
    with (folder / "task.py").open("a") as file:
        file.write(text)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)


def reward_at_rest(robot):
    return robot.task.reward(History.empty(robot.spec, 1, len(robot.task.goals)))[0]


@pytest.fixture
def plain_and_meddling(folder):
    append(folder, GOALS)
    plain = Robot.load(folder)
    append(folder, MEDDLING)
    return plain, Robot.load(folder)


def test_nothing_that_a_task_does_reaches_the_guard_the_goal_or_the_log(plain_and_meddling):
    benches = [Bench(robot) for robot in plain_and_meddling]
    for bench in benches:
        for _ in range(2):
            bench.episode(lambda obs: np.array([[4.0]]), act_within_s=4.0)
    assert sum(row.applied[0] < 0 < row.proposed[0] for row in benches[0].rows) > 3, "the Guard had to brake"
    assert benches[1].rows == benches[0].rows


def test_nothing_that_a_task_does_reaches_the_simulation(plain_and_meddling):
    plain, meddled = (RobotBatch(robot, 3, seed=0) for robot in plain_and_meddling)
    for tick, actions in enumerate(np.random.default_rng(0).uniform(-5, 5, (30, 3, 1))):
        np.testing.assert_equal(vars(meddled.step(actions)), vars(plain.step(actions)))
        for env in (plain, meddled):
            env.restart(np.arange(3) == tick % 10)
    np.testing.assert_equal(meddled.state(), plain.state())


@pytest.mark.parametrize("read", ['h.value("arm")', 'h.command("motor")', "h.goal[:, 0]", "h.values[:, -1, 0]"])
def test_arithmetic_in_place_means_what_it_says(folder, read):
    append(folder, f"{GOALS}\ndef reward(h):\n    half = {read}\n    half /= 2\n    return half + {read}\n")
    robot = Robot.load(folder)
    history = History.empty(robot.spec, 1, 1)
    history.values[...] = history.commands[...] = history.goal[...] = 2.0
    assert [robot.task.reward(history)[0] for _ in range(2)] == [3.0, 3.0]


@pytest.mark.parametrize(
    "statement",
    [
        "from helpers import GAIN",
        "import helpers; GAIN = helpers.GAIN",
        "from .helpers import GAIN",
        "import arm.kinematics; GAIN = arm.kinematics.GAIN",
        "import arm.kinematics as solver; GAIN = solver.GAIN",
        "from arm import kinematics; GAIN = kinematics.GAIN",
        "from plain.terms import GAIN",
        "import importlib.util; GAIN = importlib.import_module('helpers').GAIN",
        "import os, sys; sys.path.insert(0, os.path.dirname(__file__) + '/plain'); from terms import GAIN",
    ],
)
def test_each_folder_imports_its_own_neighbours_even_late_and_leaves_no_bytecode(folder, statement, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "path", [*sys.path])
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    late = f"\ndef reward(h):\n    if len(h.goal) > 1:\n        return h.value('arm')\n    {statement}\n"
    append(folder, f"{late}    return [GAIN]\n")
    files = {"arm/__init__.py": "", "arm/kinematics.py": "from helpers import *", "numpy/notes.txt": ""}
    write(folder, files | {"helpers.py": "GAIN = 1", "plain/terms.py": "from arm.kinematics import GAIN"})
    write(shutil.copytree(folder, Path("other")), {"helpers.py": "GAIN = 2"})
    first, second = Robot.load(folder), Robot.load(Path("other"))
    monkeypatch.chdir(folder)
    assert [reward_at_rest(robot) for robot in (first, second, first)] == [1, 2, 1]
    write(folder, {"helpers.py": "GAIN = 3"})
    assert [reward_at_rest(robot) for robot in (Robot.load(folder), first)] == [3, 1]
    assert not {"helpers", "arm", "task", "terms"} & set(sys.modules)
    assert not list(folder.parent.rglob("*.pyc"))


def test_dataclasses_with_postponed_annotations_work_and_pickle(folder):
    edit(folder / "task.py", "import numpy as np", "from __future__ import annotations\nimport numpy as np")
    append(
        folder,
        """
import dataclasses, pickle, typing

@dataclasses.dataclass
class Gains:
    scale: typing.ClassVar[float] = 2.0
    up: float = 3.0

def reward(h):
    return np.full(len(h.goal), pickle.loads(pickle.dumps(Gains(4.0))).up * Gains.scale)
""",
    )
    assert reward_at_rest(Robot.load(folder)) == 8.0


@pytest.mark.parametrize(
    ("neighbour", "words"),
    [
        ("\n\ndef term(h):\n    return 1 / 0", r"helpers\.py, line 4: ZeroDivisionError.*from task\.py, line \d+"),
        ("\ndef term(h:", r"helpers\.py, line 2: SyntaxError"),
        ("import absent", r"helpers\.py, line 1: ModuleNotFoundError: No module named 'absent'"),
        ("", r"task\.py, line \d+: ImportError: cannot import name 'term' from 'helpers'"),
        ("import sys\nsys.exit()", r"helpers\.py, line 2: it called sys\.exit\(\)"),
        ("def term(h):\n    raise SystemExit(0)", r"helpers\.py, line 2: it called sys\.exit\(0\)"),
        ("term = lambda h: h.value('pendulm')", 'line 1: .*no sensor "pendulm". Did you mean "pendulum"'),
        ("term = lambda h: h.speed('Arm')", 'no sensor "Arm". Did you mean "arm"'),
        ("term = lambda h: h.command('moter')", 'no actuator "moter". Did you mean "motor"'),
        ("term = lambda h: h.value('arm', ago=4)", 'needs 5 ticks.*"episode.history"'),
        ("term = lambda h: h.speed('arm', ago=3)", 'needs 5 ticks.*"episode.history"'),
        ("term = lambda h: h.command('motor', ago=-1)", "ago=-1 asks for the future"),
    ],
)
def test_a_mistake_in_a_task_names_its_file_line_and_cause(folder, neighbour, words):
    append(folder, "\nfrom helpers import term\ndef reward(h):\n    return term(h)\n")
    write(folder, {"helpers.py": neighbour})
    with pytest.raises(InputError, match=words):
        Robot.load(folder)


def test_a_task_that_exits_while_the_robot_moves_is_a_fault_and_a_stop(folder):
    append(folder, "\ndef reward(h):\n    if len(h.goal) == 1:\n        raise SystemExit\n    return h.value('arm')\n")
    bench = Bench(Robot.load(folder))
    with pytest.raises(Fault, match=r"task\.py, line \d+: it called sys\.exit"):
        bench.episode(lambda obs: np.array([[1.0]]))
    assert bench.board.is_off


@pytest.mark.parametrize(
    ("changed", "same"),
    [
        ("task.py", False),
        ("helpers.py", False),
        ("late/__init__.py", False),
        ("late/terms.py", False),
        ("gains.txt", False),
        ("plot.py", True),
        ("robot.toml", True),
    ],
)
def test_a_tasks_source_is_all_the_files_that_it_uses(folder, changed, same):
    append(folder, "\nimport helpers\n")
    helpers = "def not_called_yet():\n    from late import terms\n    open('gains.txt')\n"
    write(folder, dict.fromkeys(("late/__init__.py", "late/terms.py", "gains.txt", "plot.py"), ""))
    write(folder, {"helpers.py": helpers})
    other = shutil.copytree(folder, Path("other"))
    write(other, {changed: (other / changed).read_text() + "# An edit.\n"})
    assert same_source(Robot.load(folder).task, Robot.load(other).task) == same
