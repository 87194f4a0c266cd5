import numpy as np

from servoloop.core.guard import Guard
from servoloop.core.history import History
from servoloop.core.steps import Phase
from servoloop.hardware.link_frames import Kind
from servoloop.sim.robot_batch import RobotBatch
from tests.support.rigs import Bench


def test_the_log_gives_back_just_what_the_policy_saw_and_earned(furuta, policy):
    bench, seen = Bench(furuta), []
    episodes = [bench.episode(lambda obs: seen.append(obs[0]) or policy.act(obs)) for _ in range(2)]
    found = bench.steps().transitions(furuta)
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
    found = bench.steps().transitions(furuta)
    rows = [bench.rows[number - 1] for number in found.row]
    assert {row.phase for row in rows} == {Phase.POLICY}
    first = next(row.tick for row in bench.rows if row.phase == Phase.POLICY)
    assert set(range(first, first + 301)) - {row.tick for row in rows} == {99, 100, 101, 102, 103, 104, 200}
    assert [row.tick for row, cut in zip(rows, found.cut, strict=True) if cut] == [98, 199, first + 300]


def test_a_board_that_reports_its_outputs_late_loses_no_steps(furuta, policy):
    bench = Bench(furuta)
    bench.episode(policy.act)
    for row, earlier in zip(bench.rows[:0:-1], bench.rows[-2::-1], strict=True):
        row.in_force = earlier.in_force
    assert len(bench.steps().transitions(furuta).row) >= 298


def test_both_actions_are_recorded_and_simulation_puts_the_same_guard_between_them(furuta):
    bench = Bench(furuta)
    bench.episode(lambda obs: np.array([[4.0]]))
    rows = [row for row in bench.rows if row.phase == Phase.POLICY]
    assert {row.proposed[0] for row in rows} == {4.0}
    assert min(row.applied[0] for row in rows) < 0
    assert (bench.steps().transitions(furuta).proposed == 4.0).all()

    env = RobotBatch(furuta, 1, seed=0)
    assert type(env.stepper.guard) is Guard
    assert type(env.stepper.history) is History
    simulated = [env.step(np.array([[4.0]])).next_obs[0, 5] for _ in range(60)]
    assert max(simulated) == 4.0
    assert min(simulated) < 0
