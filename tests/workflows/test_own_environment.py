"""A user's own Gymnasium environment trains, exports and evaluates, however it is named."""

import json
import re
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.formats.policy.file import Policy
from tests.support.envs import NESTED, Sampled, Steady
from tests.support.training import assert_same_run, quick

LOCK = '''
import gymnasium
from gymnasium.spaces import Dict, Discrete, MultiDiscrete


class Lock(gymnasium.Env):
    """Two dials must be set to what is shown."""

    def __init__(self, prize=1.0):
        self.observation_space = Dict({"left": Discrete(3, start=1), "right": Discrete(2, start=-1)})
        self.action_space = MultiDiscrete([3, 2], start=[1, -1])
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = {"left": self.np_random.integers(1, 4), "right": self.np_random.integers(-1, 1)}
        return self.shown, {}

    def step(self, action):
        import dials

        opens = dials.match(action, self.shown)
        return self.shown, self.prize * opens, True, False, {"is_success": opens}


def make(prize=1.0):
    return Lock(prize)


gymnasium.register("Lock-v0", "lock:Lock")
'''


@pytest.fixture
def project(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("lock.py").write_text(LOCK)
    Path("dials.py").write_text("def match(action, shown): return list(action) == [shown['left'], shown['right']]")
    yield
    gymnasium.registry.pop("Lock-v0", None)
    for name in ("lock", "dials"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["lock:Lock-v0", "lock:make", "./lock.py:Lock"])
def test_a_module_here_is_learned_and_its_run_makes_the_same_environment_elsewhere(name, project, monkeypatch):
    config = quick("a2c", "eval_every = 1000\nlr = 0.01\nenv = { prize = 2.0 }")
    result = workflows.train(name, config=config, env="prize=5", out="run")
    assert (result["success_rate"], result["return_mean"]) == (1.0, 5.0)
    assert result["steps"] < 10_000
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    del sys.modules["lock"], gymnasium.registry["Lock-v0"]
    sys.path.remove(str(Path.cwd().parent))
    assert workflows.evaluate("../run/policy.onnx")["return_mean"] == 5.0
    assert workflows.evaluate("../run/policy.onnx", env={"prize": 3})["return_mean"] == 3.0
    workflows.export("../run", out="loose.onnx")
    assert Path("loose.onnx").read_bytes() == Path("../run/policy.onnx").read_bytes()
    assert str(Path.cwd().parent).encode() not in Path("loose.onnx").read_bytes()
    assert workflows.evaluate("loose.onnx", target=f"../lock.py:{name.partition(':')[2]}")["return_mean"] == 5.0


def test_the_installed_command_and_its_second_process_find_the_module(cli, project):
    arguments = ("--config", quick("replay-ac"), "--env", "prize=4", "--steps", 160, "--threads", 2)
    assert cli.run("train", "lock:Lock-v0", *arguments, "--out", "apart").code == 0
    workflows.train("lock:Lock-v0", config="config.toml", env={"prize": 4}, steps=160, out="whole")
    assert_same_run("whole", "apart")


def test_a_policy_file_alone_imports_nothing_and_passes_no_arguments_to_strange_code(project):
    workflows.train("lock:make", config=quick("a2c"), steps=16, out="run")
    workflows.train("servoloop/furuta-v0", env={"robot": "furuta"}, config=quick("a2c"), steps=16, out="view")
    del sys.modules["lock"], gymnasium.registry["Lock-v0"]
    for run, words in (("run", "add --target lock:make"), ("view", '{"robot": "furuta"}')):
        with pytest.raises(InputError, match=words):
            workflows.evaluate(shutil.copy(f"{run}/policy.onnx", f"{run}.onnx"))
    assert "lock" not in sys.modules


def test_keyword_arguments_follow_the_policy_and_a_resumed_run():
    env = ["map_name=8x8", "is_slippery=False"]
    workflows.train("FrozenLake-v1", env=env, config=quick("a2c"), steps=320, out="whole")
    workflows.train("FrozenLake-v1", env=env, config="config.toml", steps=160, out="parts")
    with pytest.raises(InputError, match="was started with env"):
        workflows.train("FrozenLake-v1", env="map_name=4x4", out="parts", resume=True)
    workflows.train("FrozenLake-v1", steps=320, out="parts", resume=True)
    assert_same_run("whole", "parts")
    loose = shutil.copy("whole/policy.onnx", "loose.onnx")
    assert Policy.load(loose).manifest.env == {"map_name": "8x8", "is_slippery": False}
    assert workflows.evaluate(loose)["return_std"] == 0
    with pytest.raises(InputError, match="does not fit"):
        workflows.evaluate(loose, env="map_name=4x4")


def test_a_closure_with_wrappers_trains_on_two_cores_resumes_and_is_evaluated_when_given_again():
    factor = 3.0

    def make():
        return gymnasium.wrappers.TransformReward(Steady(dies_at=2), lambda reward: factor * reward)

    workflows.train(make, config=quick("sac"), steps=32, threads=2, out="run")
    assert workflows.train(make, steps=48, threads=1, out="run", resume=True)["return_mean"] == 6.0
    workflows.export("run", out="policy.onnx")
    for path in ("run/policy.onnx", "policy.onnx"):
        assert workflows.evaluate(path, target=lambda: make())["return_mean"] == 6.0
        with pytest.raises(InputError, match="pass the function again"):
            workflows.evaluate(path)


class Cycling(Steady):
    """It observes a few values of NESTED in turn, which is quicker than drawing them."""

    NESTED.seed(0)
    values = tuple(NESTED.sample() for _ in range(7))

    def observe(self):
        return self.values[self.lifetime % 7]


@pytest.mark.parametrize(
    ("algo", "actions"),
    [
        *((algo, MultiDiscrete([3, 2], start=[1, -1])) for algo in ("ppo", "reinforce", "online", "qprop")),
        ("a2c", MultiDiscrete([[2, 3], [1, 4]], dtype=np.int32)),
        ("a2c", MultiDiscrete([3])),
        ("a2c", MultiBinary([2, 2])),
        ("a2c", Discrete(3, start=5)),
        ("a2c", Dict({"gear": Discrete(3, start=-1), "lights": Tuple([MultiBinary(2), Discrete(2)])})),
        ("sac", Box(-0.1, 0.1, (2, 3), np.float64)),
        ("a2c", Dict({"left": Box(0, 1, ()), "right": Box(2, 3, (2,))})),
    ],
    ids=str,
)
def test_a_policy_takes_the_environments_observations_and_gives_its_actions(algo, actions):
    def make():
        return Cycling(actions, NESTED, dies_at=3)  # It checks every action that it is given.

    workflows.train(make, config=quick(algo), steps=96 if algo in ("online", "sac") else 800, out="run")
    policy = Policy.load("run/policy.onnx")
    env = make()
    for seed in range(5):
        env.step(policy(env.reset(seed=seed)[0]))


def test_the_manuals_program_needs_only_the_file_and_onnxruntime():
    workflows.train(lambda: Sampled(observations=NESTED, dies_at=1), config=quick("a2c"), steps=16, out="run")
    manual = next(Path(__file__).parents[2].glob("docs/**/gymnasium.md")).read_text()
    program = {"np": np}
    exec(re.search(r"def flatten\(.*?\n\n", manual, re.DOTALL).group(), program)
    session = onnxruntime.InferenceSession("run/policy.onnx")
    manifest = json.loads(session.get_modelmeta().custom_metadata_map["servoloop"])
    assert manifest["format"] == 3
    value = NESTED.sample()
    flat = program["flatten"](manifest["meaning"]["observation_space"], value)
    np.testing.assert_allclose(flat, gymnasium.spaces.flatten(NESTED, value))


SHARED = Steady()


@pytest.mark.parametrize(
    ("target", "env", "words"),
    [
        ("lokc:make", None, 'there is no module "lokc"'),
        ("missing/lock2.py:make", None, 'there is no module "lock2" in .*missing'),
        ("lock:maek", None, 'Did you mean "make"'),
        ("lock.py", None, "lock.py:function"),
        ("lock:make", "price=1", "unexpected keyword argument 'price'"),
        ("lock:make", "prize", "KEY=VALUE"),
        ("lock:make", "prize=inf", "cannot be stored"),
        ("broken:make", None, r"ZeroDivisionError.*broken.py, line 2"),
        ("json:make", None, "Rename the file"),
        ("furuta", "a=1", "is a robot"),
        (lambda: None, None, "it returned NoneType"),
        (lambda: SHARED, None, "the same environment each time"),
        (SHARED, None, "a function that makes a new environment"),
    ],
)
def test_a_mistake_in_naming_an_environment_gets_one_line_and_leaves_no_run(target, env, words, project):
    Path("broken.py").write_text("\n1 / 0")
    if target == "json:make":
        Path("json.py").write_text("")
    with pytest.raises(InputError, match=words):
        workflows.train(target, env=env, steps=16, out="run")
    assert not Path("run").exists()
