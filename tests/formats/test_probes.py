import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.export import from_torch
from servoloop.formats.policy.file import Policy
from servoloop.formats.policy.probes import Probes
from servoloop.formats.policy.ranges import observe_difference, range_histories
from servoloop.formats.policy.visits import Visits
from servoloop.formats.transitions import find_transitions
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.training.loop import Training
from servoloop.robots import BUNDLED, find_robot, find_target
from tests.support.commands import edit
from tests.support.rigs import Bench

BALANCED = "(from_hanging(h) > np.pi - 0.05) & (np.abs(h.speed('pendulum')) < 1)"


def changed_where(folder, condition, change="0.5"):
    """The folder's robot, with its first observation changed only where the condition holds."""
    with (folder / "task.py").open("a") as file:
        file.write("\ndef observe(h, plain=observe):\n    obs = plain(h)\n")
        file.write(f"    obs[{condition}, 0] += {change}\n    return obs\n")
    return Robot.load(folder)


def with_first_observation(folder, expression):
    shutil.copy(BUNDLED["furuta"] / "task.py", folder)
    edit(folder / "task.py", '[h.value("arm"), np.cos', f"[{expression}, np.cos")
    return Robot.load(folder)


def as_format_1(policy, path):
    model = onnx.load_from_string(policy.data)
    manifest = json.loads(model.metadata_props[0].value) | {"format": 1}
    del manifest["probes"]
    model.metadata_props[0].value = json.dumps(manifest)
    onnx.save(model, path)
    return Policy.load(path)


@pytest.mark.parametrize(
    "condition",
    [
        BALANCED,
        "(np.abs(from_hanging(h) - 2.0) < 0.1) & (np.abs(np.abs(h.speed('pendulum')) - 11) < 4)",
        "h.value('arm') > 2.69",
        "h.value('arm') < -2.69",
        "h.command('motor') >= 5",
        "(h.command('motor') < -4.99) & (h.command('motor', ago=3) < -4.99)",
        "h.speed('arm') == 0",
    ],
)
def test_an_observe_that_differs_only_in_a_small_region_is_refused(folder, policy, condition):
    robot = changed_where(folder, f"({condition}) & (np.abs(h.value('arm')) < 2.71)", "0.01")
    with pytest.raises(InputError, match=r'computes "arm" differently'):
        policy.require(robot)


def test_an_observe_that_fails_where_the_policy_goes_is_refused(folder, policy):
    with pytest.raises(InputError, match=r"`observe` now fails at arm = .*, pendulum = -?3\.1"):
        policy.require(changed_where(folder, BALANCED, f"[0, 1][2 * ({BALANCED}).any()]"))


def test_every_command_refuses_it_and_the_robots_side_needs_only_numpy(folder, trained):
    changed_where(folder, BALANCED)
    run = shutil.copytree(trained, Path("run"))
    workflows.export(run, out="exported.onnx")
    assert Path("exported.onnx").read_bytes() == (run / "policy.onnx").read_bytes()
    for command in (
        lambda: workflows.evaluate("exported.onnx", target=folder),
        lambda: workflows.finetune(run, port="emulator", target=folder, out="out"),
        lambda: shutil.copy(folder / "task.py", run / "robot") and workflows.train("furuta", out=run, resume=True),
    ):
        with pytest.raises(InputError, match='computes "arm" differently'):
            command()
    script = """import sys
sys.modules.update(dict.fromkeys(["torch", "mujoco", "gymnasium", "onnx", "scipy"]))
from servoloop.cli import main
sys.exit(main())"""
    arguments = ["deploy", "exported.onnx", "--target", folder, "--port", "emulator", "--out", "out"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == 2
    assert 'computes "arm" differently' in done.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("robot.toml", "hold_s = 2", "hold_s = 2\nhistory = 9"),
        ("robot.toml", "hold_s = 2", "hold_s = 2\nhistory = 2"),
        ("robot.toml", "stops = [-2.7, 2.7]", "stops = [-2.2, 2.5]"),
        ("task.py", "up**3", "up**4"),
        ("task.py", "np.pi - UPRIGHT_WITHIN", "np.pi - 0.1"),
        ("task.py", "np.cos(angle), np.sin", "np.sin(angle + np.pi / 2), np.sin"),
        ("task.py", 'h.speed("arm"), h', '50 * (h.value("arm") - h.value("arm", 1)), h'),
        (
            "task.py",
            "MAX_VOLTS = 5.0",
            'MAX_VOLTS = 5.0\nGOALS = {"a": "1"}\ndraw_goals = lambda r, n: r.random((n, 1))',
        ),
    ],
)
def test_an_edit_that_leaves_the_observations_alone_is_accepted(folder, furuta, policy, file, old, new):
    edit(folder / file, old, new)
    policy.require(Robot.load(folder))
    assert observe_difference(furuta, Robot.load(folder)) is None


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("(angle + np.pi) % (2 * np.pi) - np.pi", "np.arctan2(np.sin(angle), np.cos(angle))"),
        ("angle >= np.pi", "angle * (1 - 2e-16) >= np.pi"),
        ("np.sign(np.sin(angle))", "np.sign(np.cos(angle - np.pi / 2) - 2e-16)"),
        ("h.speed('arm') > 50 * 2 * np.pi / 2048", "h.speed('arm') * (1 + 1e-12) > 50 * 2 * np.pi / 2048"),
    ],
)
def test_rounding_at_a_jump_of_observe_is_accepted(folder, furuta, policy, before, after):
    histories = policy.manifest.probes.histories(furuta)
    first = with_first_observation(folder, before)
    second = with_first_observation(folder, after)
    assert np.abs(first.task.observe(histories) - second.task.observe(histories)).max() > 0.9, "some lie on the jump"
    probes = Probes.take(first, histories)
    assert probes.difference(second) is None
    assert probes.difference(with_first_observation(folder, f"({after}) + 1e-3 * on_target(h)"))


def test_a_task_that_fails_at_the_end_of_a_range_still_gets_probes(folder):
    robot = with_first_observation(folder, "np.sqrt(5 - np.abs(angle)) * [1][int(h.value('arm').max() == 2.7)]")
    probes = Probes.take(robot, range_histories(robot))
    assert 100 < probes.obs.shape[0] < len(range_histories(robot).times)
    assert probes.difference(robot) is None


@pytest.mark.parametrize(
    "condition",
    [
        "distance(h) < 0.005",
        "(h.goal[:, 2] > 0.279) & (h.goal[:, 2] <= 0.28)",
        "h.value('gripper') == SPEC_MAX",
        "h.command('elbow_flex') == SPEC_MIN",
    ],
)
def test_the_ranges_reach_an_arms_goal_and_its_limits_with_no_simulator(condition):
    so101, folder = find_robot("so101"), shutil.copytree(BUNDLED["so101"], Path("arm"))
    elbow, gripper = so101.spec.actuators[2], so101.spec.actuators[5]
    changed = changed_where(folder, condition.replace("SPEC_MAX", str(gripper.max)).replace("SPEC_MIN", str(elbow.min)))
    assert so101.signature().difference(changed.signature()) is None
    assert '"shoulder_pan" differently' in Probes.take(so101, range_histories(so101)).difference(changed)


def test_a_file_of_format_1_is_checked_against_the_task_of_its_run(folder, trained, policy):
    run = shutil.copytree(trained, Path("run"))
    early = as_format_1(policy, run / "policy.onnx")
    edit(folder / "task.py", "up**3", "up**4")
    assert workflows.evaluate(run / "policy.onnx", target=folder, episodes=4)["success_rate"] >= 0.75
    early.require(changed_where(folder, BALANCED))
    with pytest.raises(InputError, match='computes "arm" differently'):
        workflows.evaluate(run / "policy.onnx", target=folder)
    with pytest.raises(InputError, match='computes "arm" differently'):
        workflows.deploy(run / "policy.onnx", port="emulator", target=folder, episodes=1)


def test_a_foreign_network_carries_the_states_that_it_visits(folder, policy):
    class Steady(torch.nn.Module):
        def forward(self, obs):
            return 0 * obs[:, :1] + 0.625

    from_torch(Steady(), "furuta", "policy.onnx")
    with pytest.raises(InputError, match='computes "arm" differently'):
        Policy.load(Path("policy.onnx")).require(changed_where(folder, "np.abs(h.command('motor') - 0.625) < 1e-4"))


@pytest.mark.parametrize("simulates", [False, True])
def test_a_learner_on_the_robot_exports_the_states_in_its_log(folder, furuta, simulates):
    target, bench = find_target("furuta"), Bench(furuta)
    bench.episode(lambda obs: np.array([[0.625]]), act_within_s=3.0)
    training = Training(target, resolve_settings(target, None, {}), simulates)
    changed, weights = changed_where(folder, "h.command('motor') == 0.625"), training.learner.actor.state_dict()
    Policy(training.policies.export(weights).data, "").require(changed)
    training.policies.note_real(find_transitions(bench.steps(), furuta).history)
    with pytest.raises(InputError, match='computes "arm" differently'):
        Policy(training.policies.export(weights).data, "").require(changed)


def test_visits_stay_few_and_keep_a_rare_success_the_extremes_and_an_even_sample(furuta):
    visits, arms = Visits(furuta), np.linspace(-1, 1, 100_000)
    history = History.empty(furuta.spec, 1000, 0)
    for number, part in enumerate(arms.reshape(-1, 1000)):
        history.values[:, :, 0], history.values[:, :, 1] = part[:, None], 0.0
        history.values[500, :, 1] = 3.0 * (number == 7)
        visits.add(history)
    sample = visits.sample()
    assert len(sample.times) < 600
    assert furuta.task.on_target(sample).sum() == 1
    assert (sample.value("arm").min(), sample.value("arm").max()) == (-1, 1)
    assert np.histogram(sample.value("arm"), 4)[0] == pytest.approx(np.full(4, 128), abs=35)
