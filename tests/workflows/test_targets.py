"""A policy in a run gets that run's robot or a refusal, and the user hears when that robot is out of date."""

import shutil
from pathlib import Path

import onnx
import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.robots import find_target
from servoloop.workflows.sweeping.trial_store import TrialStore, read_folder
from servoloop.workflows.targets import load_for_robot
from tests.support.commands import edit
from tests.support.released import stored


def stop_of(path):
    """The owner's arm goes limp at a stop, and the bundled one holds."""
    return load_for_robot(Path(path), None)[2].spec.bus.stop


@pytest.fixture
def arm():
    edit(stored("my-arm") / "robot.toml", 'stop = "hold"', 'stop = "release"')
    return Path("my-arm")


@pytest.fixture
def tuned(arm):
    """A run on the owner's arm, whose policy file names the bundled one."""
    run = Run.create(Path("tuned"), "finetune", find_target(arm), {})
    stored("so101.onnx", run.policy)
    return run.folder


@pytest.mark.parametrize("name", ["policy.onnx", "candidate.onnx", "exports/old/first.onnx"])
def test_any_policy_in_a_run_gets_the_runs_robot(tuned, name):
    (tuned / name).parent.mkdir(parents=True, exist_ok=True)
    assert stop_of(stored("so101.onnx", tuned / name)) == "release"


def test_a_policy_outside_any_run_gets_the_robot_that_it_names():
    Path("run.json").write_text('{"of": "another program"}')
    Path("policies").mkdir()
    assert stop_of(stored("so101.onnx", "policies/so101.onnx")) == "hold"


def test_a_policy_is_traced_to_its_run_through_links_and_from_inside(tuned, monkeypatch):
    Path("latest").symlink_to(tuned)
    Path("links").mkdir()
    Path("links/best.onnx").symlink_to("../latest/policy.onnx")
    Path("best.onnx").symlink_to("links/best.onnx")
    assert [stop_of(each) for each in ("latest/policy.onnx", "links/best.onnx", "best.onnx")] == ["release"] * 3
    (tuned / "policy.onnx").rename("in-a-store.onnx")
    (tuned / "policy.onnx").symlink_to("../in-a-store.onnx")
    assert stop_of("best.onnx") == "release"
    monkeypatch.chdir(tuned)
    assert stop_of("policy.onnx") == "release"
    monkeypatch.chdir("robot")
    assert stop_of("../policy.onnx") == "release"


def test_a_link_between_two_runs_is_refused(tuned):
    (stored("deploy-so101") / "linked.onnx").symlink_to("../tuned/policy.onnx")
    with pytest.raises(InputError, match=r"from one run into another.*--target"):
        stop_of("deploy-so101/linked.onnx")


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: (run / "run.json").write_text("{"),
        lambda run: (run / "run.json").unlink(),
        lambda run: shutil.rmtree(run / "robot"),
        lambda run: (run / "robot/task.py").unlink(),
    ],
)
def test_a_damaged_run_is_refused_and_not_taken_for_the_bundled_robot(tuned, arm, damage):
    damage(tuned)
    with pytest.raises(InputError, match="--target"):
        stop_of(tuned / "policy.onnx")
    assert load_for_robot(tuned / "policy.onnx", arm)[2].spec.bus.stop == "release"


def test_another_robots_policy_in_a_run_is_refused(tuned):
    with pytest.raises(InputError, match="does not fit"):
        workflows.evaluate(stored("furuta.onnx", tuned / "stray.onnx"), episodes=1)


def test_a_policy_taken_out_of_a_run_still_asks_for_the_runs_robot(arm):
    workflows.deploy(stored("so101.onnx"), port="emulator", target=arm, shadow=True, seconds=0.1, out="deployed")
    shutil.copy("deployed/policy.onnx", "taken.onnx")
    with pytest.raises(InputError, match="--target"):
        stop_of("taken.onnx")
    given, taken = onnx.load("so101.onnx"), onnx.load("taken.onnx")
    onnx.checker.check_model(taken)
    assert (taken.graph, taken.opset_import, len(taken.metadata_props)) == (given.graph, given.opset_import, 1)
    before, after = (Policy.load(Path(name)).manifest for name in ("so101.onnx", "taken.onnx"))
    assert after.model_copy(update={"target": before.target}) == before


def test_the_starting_policy_that_finetune_keeps_asks_for_the_new_robot():
    robot = stored("my-pendulum")
    workflows.finetune(stored("train-sac"), target=robot, port="emulator", robot_seconds=0.5, out="tuned")
    assert load_for_robot(Path("tuned/policy.onnx"), None)[2].folder == Path("tuned/robot")
    with pytest.raises(InputError, match="--target"):
        stop_of(shutil.copy("tuned/policy.onnx", "taken.onnx"))


def test_an_export_names_the_robot_of_its_run():
    stored("finetune")
    shutil.copy(stored("train-sac") / "policy.onnx", "finetune/policy.onnx")
    workflows.export("finetune", out="exported.onnx")
    with pytest.raises(InputError, match="--target"):
        stop_of("exported.onnx")


@pytest.fixture
def project():
    """A robot folder, with a run of it."""
    Path("project").mkdir()
    run = Run.create(Path("project/run"), "deploy", find_target(stored("my-pendulum", "project/mine")), {})
    stored("furuta.onnx", run.policy)
    return Path("project")


def warnings_of(run, capsys):
    load_for_robot(Path(run, "policy.onnx"), None)
    return capsys.readouterr().err.splitlines()


def change(folder):
    edit(folder / "robot.toml", "gamma = 0.985", "gamma = 0.98")


def test_edits_to_the_robot_folder_are_named(project, capsys):
    (project / "mine/task.py").touch()
    (project / "mine/report.html").write_text("no part of the robot")
    assert warnings_of(project / "run", capsys) == []
    change(project / "mine")
    (project / "mine/presets.toml").unlink()
    (project / "mine/calibration.json").write_text("{}")
    (line,) = warnings_of(project / "run", capsys)
    assert "mine has changed since the run copied it: calibration.json, presets.toml, robot.toml. " in line
    assert "--target" in line
    load_for_robot(project / "run/policy.onnx", project / "mine")
    assert capsys.readouterr().err == ""


def test_a_run_made_from_a_run_inherits_its_origin(project, capsys):
    workflows.deploy(project / "run/policy.onnx", port="emulator", shadow=True, seconds=0.1, out="second")
    shutil.rmtree(project / "run")
    assert warnings_of("second", capsys) == []
    change(project / "mine")
    assert len(warnings_of("second", capsys)) == 1
    assert b"project" not in Path("second/policy.onnx").read_bytes()


def test_a_sweeps_trial_has_the_sweeps_origin_and_not_its_nodes(project, capsys):
    sweep = Run.create(Path("sweep"), "sweep", find_target(project / "mine"), {})
    trial = Run.create(Path("on-a-node"), "train", find_target(stored("my-pendulum")), {})
    stored("furuta.onnx", trial.policy)
    TrialStore(sweep).keep("first", read_folder(trial.folder))
    change(project / "mine")
    (line,) = warnings_of(sweep.trials / "first", capsys)
    assert "project/mine has changed" in line


def test_the_origin_is_found_after_a_move_and_not_missed_when_gone(project, capsys):
    change(shutil.copytree(project, Path("copy")) / "mine")
    assert (len(warnings_of("copy/run", capsys)), warnings_of("project/run", capsys)) == (1, [])
    change(project / "mine")
    (project / "run").rename("alone")
    assert len(warnings_of("alone", capsys)) == 1
    shutil.rmtree(project)
    assert warnings_of("alone", capsys) == []


def test_each_command_says_it_once(cli, capsys):
    Path("small.toml").write_text("envs = 2\neval_episodes = 1\n")
    workflows.train(stored("my-pendulum"), steps=4, config="small.toml", out="run")
    change(Path("my-pendulum"))
    for command in (
        lambda: workflows.train("my-pendulum", steps=8, out="run", resume=True),
        lambda: workflows.evaluate("run/policy.onnx", episodes=1),
        lambda: workflows.export("run", out="exported.onnx"),
    ):
        command()
        assert capsys.readouterr().err.count("has changed since") == 1
    tuned = cli.run("finetune", "run", "--port", "emulator", "--robot-seconds", 0.5, "--out", "tuned")
    assert (tuned.result["run"], tuned.stderr.count("has changed since")) == ("tuned", 1)
    assert len(warnings_of("tuned", capsys)) == 1


def test_a_bundled_name_never_stands_in_for_an_edited_folder_of_that_name():
    workflows.init("so101", like="so101")
    assert find_target("so101").name.kind == "bundled"
    edit(Path("so101/robot.toml"), 'stop = "hold"', 'stop = "release"')
    with pytest.raises(InputError, match=r"Write \./so101"):
        find_target("so101")
    assert find_target("./so101").robot.spec.bus.stop == "release"
