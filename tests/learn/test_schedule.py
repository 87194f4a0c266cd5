"""Budgets, the learning rate that falls over them, and the cores that a run takes."""

from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.formats.run import Run
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.optimise import Adam
from servoloop.learn.parallel import cores
from servoloop.learn.training import evaluations, loop
from servoloop.robots import find_target
from servoloop.sim.evaluation import Score
from servoloop.system.cores import available_cores
from tests.support.commands import edit
from tests.support.envs import PREFIX
from tests.support.training import quick


@pytest.mark.parametrize(("algo", "budget"), [("sac", {"steps": 640}), ("a2c", {"seconds": 0.5}), ("a2c", {})])
def test_the_rate_falls_in_a_straight_line_to_zero_at_the_end_of_the_budget(algo, budget, monkeypatch):
    rates, step, advance = [], Adam._step, loop.Training.progress.fget
    spent = []
    monkeypatch.setattr(loop.Training, "progress", property(lambda self: spent.append(advance(self)) or spent[-1]))
    monkeypatch.setattr(Adam, "_step", lambda self, *given: (rates.append((spent[-1], self.lr)), step(self, *given)))
    more = "" if algo == "sac" else "critic_lr = 0.01\nrollout_steps = 1\nmax_steps = 320"
    workflows.train(f"{PREFIX}Aim-v0", config=quick(algo, f"anneal_lr = true\nlr = 0.01\n{more}"), out="run", **budget)
    assert [rate for _, rate in rates] == pytest.approx([0.01 * (1 - share) for share, _ in rates])
    if "seconds" not in budget:
        assert rates[-1][1] == pytest.approx(0.01 * 16 / budget.get("steps", 320))


@pytest.mark.parametrize(("last_again", "kept"), [(0.9, 0.8), (0.6, 1.0)])
def test_new_episodes_decide_between_an_annealed_runs_last_policy_and_its_best(last_again, kept, monkeypatch):
    successes = iter([1.0, 0.8, last_again, 0.7])
    monkeypatch.setattr(evaluations, "score", lambda *_, **__: Score(0.0, 0.0, next(successes)))
    config = quick("a2c", "anneal_lr = true\neval_every = 160")
    assert workflows.train(f"{PREFIX}Aim-v0", config=config, steps=240, out="run")["success_rate"] == kept
    assert workflows.train(f"{PREFIX}Aim-v0", out="run", resume=True)["success_rate"] == kept
    assert len(Run.open(Path("run")).metric_lines()) == 2


def test_a_users_budget_replaces_the_robots(folder):
    edit(folder / "robot.toml", "gamma = 0.985", "steps = 1000")
    assert resolve_settings(find_target(folder), None, {}).steps == 1000
    settings = resolve_settings(find_target(folder), None, {"seconds": 600})
    assert (settings.steps, settings.seconds) == (None, 600)


@pytest.mark.parametrize(
    ("name", "flags", "threads"),
    [("furuta", {}, 6), ("furuta", {"threads": 1}, 1), ("furuta", {"steps": 500}, 1), ("Pendulum-v1", {}, 1)],
)
def test_a_robot_trains_on_all_cores_unless_told_otherwise(name, flags, threads, monkeypatch):
    monkeypatch.setattr(cores, "available_cores", lambda: 6)
    target = find_target(name)
    assert cores.with_default_threads(resolve_settings(target, None, flags), target).threads == threads


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "350000 100000", "a/b/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("2:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 2),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_cores_are_bounded_by_affinity_and_by_control_groups(membership, files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    for name, text in {"../../../proc/self/cgroup": membership, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert available_cores(tmp_path) == expected
