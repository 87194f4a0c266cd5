"""All that a release stored opens whole, and gives the values that the release itself read from it."""

import csv
import hashlib
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from servoloop import workflows
from servoloop.emulator.preset import load_preset
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.strategies import choose_strategy
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.formats.twin import load_twin
from servoloop.hardware.calibration.file import load_calibration
from servoloop.learn.training.loop import Training
from servoloop.robots import find_robot
from tests.support.released import FIRST, VALUES, stored
from tests.support.rigs import Bench

TRAINED = [name for name in VALUES["checkpoints"] if name.startswith("train")]


def assert_acts_as_recorded(act, recorded):
    np.testing.assert_allclose(act(np.array(recorded["obs"], dtype=np.float32)), recorded["actions"], atol=1e-4)


def assert_holds(now, then):
    """Today's value may have gained keys, but has all of the old ones, unchanged."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


def arrays_in(state):
    if isinstance(state, dict):
        return [array for value in state.values() for array in arrays_in(value)]
    if hasattr(state, "detach"):
        return [state.numpy(force=True)]
    return [state] if isinstance(state, np.ndarray) else []


@pytest.mark.parametrize("name", VALUES["policies"])
def test_a_policy_acts_as_it_did(name):
    assert_acts_as_recorded(Policy.load(stored(name)).act, VALUES["policies"][name])


def test_an_arms_policy_still_fits_its_bundled_robot_and_succeeds():
    assert workflows.evaluate(stored("so101.onnx"), episodes=20)["success_rate"] >= 0.9


def test_a_pendulums_policy_still_fits_its_bundled_robot_and_succeeds_on_the_rigs_that_it_trained_for(folder):
    """The release had no builds, which add machines with a third of the arm's inertia."""
    policy, spec = stored("furuta.onnx"), folder / "robot.toml"
    assert workflows.evaluate(policy, episodes=1)["episodes"] == 1
    spec.write_text(re.sub(r"^\[simulation\.randomise\.builds\..*\n(.+\n)*", "", spec.read_text(), flags=re.MULTILINE))
    assert workflows.evaluate(policy, target=folder, episodes=20)["success_rate"] >= 0.9


@pytest.mark.parametrize("name", VALUES["checkpoints"])
def test_a_checkpoint_gives_back_its_actor_and_all_else_that_was_learned(name):
    run, recorded = Run.open(stored(name)), VALUES["checkpoints"][name]
    training, _ = Training.load(run)
    assert training.collector.steps == recorded["steps"]
    assert_acts_as_recorded(training.act, recorded)
    restored = {array.tobytes() for array in arrays_in(training.learner.state())}
    learned = {key: array for key, array in load_file(run.checkpoint).items() if key.startswith("/learner/")}
    assert learned
    assert [key for key, array in learned.items() if array.tobytes() not in restored] == []


@pytest.mark.parametrize("name", VALUES["checkpoints"])
def test_a_run_exports_its_policy(name):
    workflows.export(stored(name), out="exported.onnx")
    assert_acts_as_recorded(Policy.load(Path("exported.onnx")).act, VALUES["policies"][f"{name}/policy.onnx"])


@pytest.mark.parametrize("name", TRAINED)
def test_a_run_of_train_resumes_with_its_own_settings_and_metrics(name):
    before = Run.open(stored(name))
    settings = json.loads((FIRST / name / "run.json").read_text())["settings"]
    metrics = [json.loads(line) for line in before.metrics.read_text().splitlines()]
    steps = VALUES["checkpoints"][name]["steps"] + 100
    assert workflows.train(before.record.target.name, steps=steps, out=name, resume=True)["steps"] >= steps
    after = Run.open(Path(name))
    assert_holds(after.record.settings, settings | {"steps": steps})
    assert after.metric_lines()[: len(metrics)] == metrics != []


def test_a_sweep_goes_on_with_the_better_of_its_stored_trials():
    standings = json.loads((stored("sweep") / "standings.json").read_text())
    better, worse = sorted(standings, key=lambda name: -standings[name][0]["return_mean"])
    metrics = Run.open(Path("sweep/trials", better)).metric_lines()
    result = workflows.sweep("Pendulum-v1", out="sweep", resume=True)
    assert {Path(each["run"]).name: each["steps"] for each in result["trials"]} == {better: 1024, worse: 512}
    assert Run.open(Path(result["best"]["run"])).metric_lines()[: len(metrics)] == metrics != []


def test_the_learner_of_a_finetune_run_goes_on_where_it_was():
    run = Run.open(stored("finetune"))
    state = FinetuneState.load(run, run, FinetuneSettings.model_validate(run.record.settings))
    strategy = choose_strategy(state, lambda: None)
    strategy.read()
    assert len(strategy.replay.real) == VALUES["logs"]["finetune"]["transitions"]
    assert state.version == Policy.load(run.candidate).manifest.version
    assert state.robot.twin == load_twin(run.twin)


@pytest.mark.parametrize("name", VALUES["logs"])
def test_a_log_gives_its_rows_episodes_and_transitions(name):
    run, recorded = Run.open(stored(name)), VALUES["logs"][name]
    assert workflows.log(name, csv="steps.csv")["steps"] == recorded["steps"]
    table = io.StringIO()
    with Path("steps.csv").open(newline="") as file:
        writer = csv.DictWriter(table, recorded["csv_header"], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(csv.DictReader(file))
    assert hashlib.sha256(table.getvalue().encode()).hexdigest() == recorded["csv_sha256"]
    log = Log(run.log)
    episodes = [[each.version, each.phase, pytest.approx(each.total_reward), each.success] for each in log.episodes()]
    assert episodes == recorded["episodes"]
    (found,) = log.transitions(run.target().robot)
    assert len(found.reward) == recorded["transitions"]
    assert found.reward.sum() == pytest.approx(recorded["reward_sum"])
    np.testing.assert_allclose(found.obs.sum(axis=0, dtype=np.float64), recorded["obs_sum"], atol=1e-3)


@pytest.mark.parametrize("name", ["deploy-furuta/identified.json", "finetune/twin.json"])
def test_a_twin_keeps_its_values_and_can_be_trained_in(name):
    path = stored(name)
    workflows.train("furuta", twin=path, steps=32, out="run")
    written = json.loads(path.read_text())
    del written["format"]
    assert_holds(Run.open(Path("run")).target().robot.twin.model_dump(), written)


@pytest.mark.parametrize(("name", "policy"), [("my-pendulum", "furuta.onnx"), ("my-arm", "so101.onnx")])
def test_a_robot_folder_and_its_presets_mean_what_they_did(name, policy):
    robot, recorded = find_robot(stored(name)), VALUES["robots"][name]
    spec = robot.spec.model_dump(mode="json")
    assert_holds(spec, recorded["spec"] | {"format": spec["format"]})
    assert_holds(load_preset(robot, "worn").model_dump(mode="json"), recorded["worn"])
    loaded = Policy.load(stored(policy))
    loaded.require(robot)
    assert loaded.manifest.fingerprint == recorded["fingerprint"]
    assert Bench(robot).episode(loaded.act).success


@pytest.mark.parametrize("robot", VALUES["calibrations"])
def test_a_calibration_keeps_its_signs_and_zeros(robot):
    loaded = load_calibration(find_robot(robot).spec, stored(f"{robot}-calibration.json")).model_dump(mode="json")
    assert_holds(loaded, VALUES["calibrations"][robot] | {"format": loaded["format"]})
