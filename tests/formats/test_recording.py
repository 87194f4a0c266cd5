from dataclasses import replace

import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.guard import Guard
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.formats.log import Log
from servoloop.formats.log_row import Phase
from servoloop.formats.transitions import find_transitions
from servoloop.hardware.link.frames import Kind
from servoloop.sim.envs.robot_batch import RobotBatch
from tests.support.commands import edit
from tests.support.rigs import Bench
from tests.support.runs import recorded


def test_the_log_gives_back_just_what_the_policy_saw_and_earned(furuta, policy):
    bench, seen = Bench(furuta), []
    episodes = [bench.episode(lambda obs: seen.append(obs[0]) or policy.act(obs)) for _ in range(2)]
    found = find_transitions(bench.steps(), furuta)
    np.testing.assert_array_equal(found.obs, seen)
    np.testing.assert_allclose(found.reward.reshape(2, 300).sum(axis=1), [each.total_reward for each in episodes])
    np.testing.assert_array_equal(found.next_obs[:-1][~found.cut[:-1]], found.obs[1:][~found.cut[:-1]])
    assert np.flatnonzero(found.cut).tolist() == [299, 599]
    assert not found.terminated.any()


def test_no_transition_spans_a_dropped_tick_a_lost_write_or_a_reset(furuta, policy):
    bench = Bench(furuta)
    lost = {(Kind.READ, 100), (Kind.WRITE, 200)}
    bench.board.ignore = lambda frame: (frame.kind, bench.loop.ticks.ticker.tick) in lost
    bench.episode(policy.act)
    found = find_transitions(bench.steps(), furuta)
    rows = [bench.rows[number - 1] for number in found.row]
    assert {row.phase for row in rows} == {Phase.POLICY}
    first = next(row.tick for row in bench.rows if row.phase == Phase.POLICY)
    assert set(range(first, first + 301)) - {row.tick for row in rows} == {99, 100, 101, 102, 103, 104, 200}
    assert [row.tick for row, cut in zip(rows, found.cut, strict=True) if cut] == [98, 199, first + 300]


def test_a_long_history_has_a_log_read_in_shorter_parts(furuta, monkeypatch):
    monkeypatch.setattr("servoloop.formats.log.PART_NUMBERS", 10_000)
    bench = Bench(furuta)
    bench.episode(wobble, act_within_s=4.0)
    episode = furuta.spec.episode.model_copy(update={"history": 27})
    robot = replace(furuta, spec=furuta.spec.model_copy(update={"episode": episode}))
    parts = list(Log(recorded(bench, "run").log).transitions(robot))
    assert all(2 * part.history.values.size + part.history.commands.size <= 10_000 for part in parts)
    whole = find_transitions(bench.steps(), robot)
    np.testing.assert_array_equal(np.concatenate([part.row for part in parts]), whole.row)


def wobble(obs):
    """Never the same command twice running, and the arm stays near the middle."""
    return (obs[:, 5:6] + 1.3) % 1.7 - 0.85 - obs[:, :1]


@pytest.mark.parametrize("ticks", [{100, 101}, {100, 101, 102, 103}, {100, 102, 103}])
def test_no_transition_holds_one_of_several_lost_writes(furuta, ticks):
    bench = Bench(furuta)
    bench.board.ignore = lambda frame: frame.kind == Kind.WRITE and bench.loop.ticks.ticker.tick in ticks
    bench.episode(wobble, act_within_s=4.0)
    used = {bench.rows[number - 1].tick for number in find_transitions(bench.steps(), furuta).row}
    assert {row.tick for row in bench.rows if row.phase == Phase.POLICY} - used == ticks


@pytest.mark.parametrize("limit", [3.0, 0.0])
def test_a_board_that_limits_its_outputs_or_reports_none_loses_no_steps(furuta, limit):
    bench = Bench(furuta)
    bench.episode(lambda obs: np.array([[4.0]]), act_within_s=4.0)
    before = len(find_transitions(bench.steps(), furuta).row)
    for row in bench.rows:
        row.in_force = np.clip(row.in_force, -limit, limit).tolist()
    assert sum(row.in_force == [limit] for row in bench.rows) > 3
    assert len(find_transitions(bench.steps(), furuta).row) == before


def test_no_transition_or_dataset_episode_spans_a_change_of_goal(folder, monkeypatch):
    import minari

    with (folder / "task.py").open("a") as file:
        file.write('\nGOALS = {"arm": "rad"}\ndraw_goals = lambda rng, count: np.ones((count, 1))\n')
    edit(folder / "task.py", '[h.value("arm"), np.cos', "[h.goal[:, 0], np.cos")
    bench, steps = Bench(Robot.load(folder)), []

    def act(obs):
        steps.append(obs)
        bench.loop.goal = np.array([1.0 + (len(steps) >= 100) + (len(steps) >= 101)])
        return np.zeros((1, 1))

    bench.episode(act)
    found = find_transitions(bench.steps(), bench.robot)
    assert found.obs[:, 0].tolist() == found.next_obs[:, 0].tolist() == [1] * 100 + [2] + [3] * 199
    assert np.flatnonzero(found.cut).tolist() == [99, 100, 299]
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(folder.parent / "datasets"))
    workflows.log(recorded(bench, "run").folder, minari="furuta/goals-v0")
    goals = [episode.observations[:, 0].tolist() for episode in minari.load_dataset("furuta/goals-v0")]
    assert goals == [[1] * 101, [2] * 2, [3] * 200]


def test_no_transition_goes_on_from_where_todays_task_ends(folder, furuta):
    bench = Bench(furuta)
    bench.episode(lambda obs: np.array([[2.0]]), act_within_s=4.0)
    edit(folder / "task.py", "ARM_RANGE = 2.4", "ARM_RANGE = 0.8")
    found = find_transitions(bench.steps(), Robot.load(folder))
    assert found.terminated.any()
    assert found.cut[found.terminated].all()
    assert np.abs(found.obs[:, 0]).max() <= 0.8


def test_a_board_that_reports_its_outputs_late_loses_no_steps(furuta, policy):
    bench = Bench(furuta)
    bench.episode(policy.act)
    for row, earlier in zip(bench.rows[:0:-1], bench.rows[-2::-1], strict=True):
        row.in_force = earlier.in_force
    assert len(find_transitions(bench.steps(), furuta).row) >= 298


def test_both_actions_are_recorded_and_simulation_puts_the_same_guard_between_them(furuta):
    bench = Bench(furuta)
    bench.episode(lambda obs: np.array([[4.0]]))
    rows = [row for row in bench.rows if row.phase == Phase.POLICY]
    assert {row.proposed[0] for row in rows} == {4.0}
    assert min(row.applied[0] for row in rows) < 0
    assert (find_transitions(bench.steps(), furuta).proposed == 4.0).all()

    env = RobotBatch(furuta, 1, seed=0)
    assert type(env.stepper.guard) is Guard
    assert type(env.stepper.history) is History
    simulated = [env.step(np.array([[4.0]])).next_obs[0, 5] for _ in range(60)]
    assert max(simulated) == 4.0
    assert min(simulated) < 0
