"""The learner's side of fine-tuning, in lockstep."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from servoloop import workflows
from servoloop.controller.driver import LocalDriver
from servoloop.controller.explore import Explorer
from servoloop.core.twin import Twin
from servoloop.finetune.evidence import Forecast
from servoloop.finetune.goals import TrialGoals
from servoloop.finetune.learner_process import LearnerProcess
from servoloop.finetune.messages import Order, RoundResult
from servoloop.finetune.schedule import Schedule
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.selector import PolicySelector
from servoloop.finetune.settings import FinetuneSettings
from servoloop.finetune.strategies import choose_strategy
from servoloop.finetune.strategies.state import FinetuneState
from servoloop.finetune.strategies.twin import real_share
from servoloop.finetune.strategies.twin_score import GATE_EPISODES
from servoloop.formats.episodes import Episode
from servoloop.formats.log_row import Phase, columns
from servoloop.formats.log_writer import LogWriter
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.formats.transitions import find_transitions
from servoloop.robots import find_target
from tests.support.commands import edit
from tests.support.rigs import Bench
from tests.support.runs import recorded
from tests.support.training import write_config


class Tuning:
    """Stands in for the two processes: rows reach the log, and the learner adapts, when the loop asks."""

    has_twin = True

    def __init__(self, source, bench, target=None, **chosen):
        self.bench, self.settings, source = bench, FinetuneSettings(**chosen), source and Run.open(Path(source))
        self.run = Run.create(Path("tuned"), "finetune", target or source.target(), self.settings.model_dump())
        if source:
            shutil.copy(source.policy, self.run.policy)
        self.writer, self.written = LogWriter(self.run.log, columns(bench.robot)), 0
        self.state = FinetuneState.load(source, self.run, self.settings)
        self.strategy = choose_strategy(self.state, lambda: None)
        self.selector = PolicySelector(Policy.load(self.run.policy), self.settings.trials)
        goals = TrialGoals(bench.robot.task, 0)
        driver = LocalDriver(bench.loop, bench.robot.spec.period_s)
        self.schedule = Schedule(driver, bench.robot, self.run, self.selector, goals, self.settings, self, print)

    def commit(self, most=None):
        rows = self.bench.rows[self.written :][:most]
        self.writer.append([row.cells() for row in rows])
        self.written += len(rows)
        self.strategy.read()

    def adapt(self):
        self.commit()
        return self.strategy.adapt()

    def start_over(self):
        self.commit()
        self.strategy.start_over()

    def roll_back(self):
        self.state.load_actor(self.selector.best)

    def newest(self):
        return Policy(self.state.export(), "")


def test_a_robot_that_changes_at_work_is_noticed_and_balances_again(furuta, trained):
    bench = Bench(furuta, payload_kg={"tip": 0.012}, payload_after_s=15.5)
    tuning, rig = Tuning(trained, bench, practice_steps=30_000), bench.board.rig
    late = rig._preset.model_copy(update={"delay_ms": 40.0})  # Some policies shrug off a weight alone.
    bench.each_tick = lambda: len(tuning.schedule.played) == 2 and setattr(rig, "_preset", late)
    tuning.schedule.work(9)
    played = tuning.schedule.played
    assert tuning.schedule.drifts == [4]
    assert [each.success for each in played[:2] + played[-2:]] == [True] * 4
    assert Policy.load(tuning.run.policy).manifest.version > 0
    assert bench.board.rig.hardest_strike <= 2


def test_a_drift_with_no_failure_gets_one_round_of_learning(furuta, trained, monkeypatch):
    tuning, adapted_after = Tuning(trained, Bench(furuta)), []
    monkeypatch.setattr("servoloop.controller.drift.DriftDetector.add", lambda *_: tuning.schedule.episodes_begun == 3)
    tuning.adapt = lambda: adapted_after.append(tuning.schedule.episodes_begun) or RoundResult()
    tuning.schedule.work(4)
    assert adapted_after == tuning.schedule.drifts == [3]


def test_on_a_rig_that_needs_no_help_the_policy_stays_as_it_was(furuta, trained):
    tuning = Tuning(trained, Bench(furuta))
    tuning.schedule.improve()
    assert tuning.selector.outcome == "unchanged"
    assert len(tuning.schedule.played) == 3
    assert tuning.run.policy.read_bytes() == (trained / "policy.onnx").read_bytes()


def test_a_policy_that_gets_by_on_a_robot_unlike_its_model_still_trains(furuta, trained, policy, monkeypatch):
    monkeypatch.setattr("servoloop.finetune.strategies.twin.CHECKS", 1)
    bench = Bench(furuta, motor=1.3, payload_kg={"tip": 0.002})
    tuning, bouts = Tuning(trained, bench, practice_steps=1, gate=0.9), []  # So that the policy is taken to work.
    assert tuning.bench.episode(policy.act).success
    tuning.strategy.train = lambda steps, share: bouts.append(steps)
    result = tuning.adapt()
    assert (bool(bouts), result.candidate) == (True, None)
    assert result.forecasts[0].successes >= tuning.settings.gate * GATE_EPISODES


def test_the_gate_lets_no_candidate_through_that_does_no_better_in_the_twin(furuta, trained, policy, monkeypatch):
    monkeypatch.setattr("servoloop.finetune.strategies.twin.CHECKS", 1)
    tuning = Tuning(trained, Bench(furuta, delay_ms=40.0), practice_steps=1)
    tuning.bench.episode(policy.act)
    tuning.strategy.train = lambda steps, share: None
    result = tuning.adapt()
    assert result.candidate is None
    assert result.forecasts[0].successes < GATE_EPISODES / 2
    assert not tuning.run.candidate.exists()


def test_a_candidate_that_had_won_its_trials_when_the_run_was_killed_becomes_the_best(furuta, trained):
    tuning = Tuning(trained, Bench(furuta))
    tuning.run.candidate.write_bytes(tuning.state.export())
    tuning.selector.episodes += [Episode(each, Phase.POLICY, 100.0 + each, each > 0) for each in [0] * 3 + [1] * 5]
    tuning.schedule.restore()
    assert Policy.load(tuning.run.policy).manifest.version == 1


def test_the_robots_share_of_a_batch_rises_as_the_twin_proves_wrong():
    def share(error, surprises):
        twin = Twin(robot="", values={}, priors=[], covariance=[], error_before=1.0, error_after=error, motion=1.0)
        return real_share(0.05, twin, surprises)

    assert 0.05 == share(0.0, 0) < share(0.02, 0) < share(0.02, 1) < share(0.5, 9) == 0.6


def test_steps_reach_replay_once_each_however_they_arrive_and_a_roll_back_restores_the_actor(furuta, trained, policy):
    tuning = Tuning(trained, Bench(furuta, link={"damage": 0.03}), twin=False)
    tuning.bench.episode(policy.act)
    while tuning.written < len(tuning.bench.rows):
        tuning.commit(7)
    whole, stored = find_transitions(tuning.bench.steps(), furuta), tuning.strategy.replay.real.state()
    np.testing.assert_array_equal(stored["obs"], whole.obs)
    np.testing.assert_array_equal(stored["cut"], whole.cut)
    np.testing.assert_allclose(5 * stored["action"], whole.proposed, atol=1e-6)

    scale = tuning.state.training.learner.actor.obs_scale.clone()
    assert all(tuning.strategy.update_once() for _ in range(50))
    assert torch.equal(tuning.state.training.learner.actor.obs_scale, scale)
    assert not np.array_equal(tuning.newest().act(whole.obs), policy.act(whole.obs))
    tuning.roll_back()
    np.testing.assert_array_equal(tuning.newest().act(whole.obs), policy.act(whole.obs))


def test_without_a_twin_it_learns_on_after_a_drift(furuta, trained, policy):
    tuning = Tuning(trained, Bench(furuta), twin=False, updates_per_step=0.05)
    for _ in range(3):
        tuning.bench.episode(policy.act)
    tuning.commit()
    assert sum(tuning.strategy.update_once() for _ in range(100)) == 45
    SelectionFile(first_episode=3).save(tuning.run)
    tuning.start_over()
    tuning.commit()
    assert len(tuning.strategy.replay.real) == 300
    assert sum(tuning.strategy.update_once() for _ in range(100)) == 15
    tuning.state.save()
    resumed = choose_strategy(FinetuneState.load(tuning.run, tuning.run, tuning.settings), lambda: None)
    assert len(resumed.replay.real) == 300


def test_a_resumed_run_remembers_the_drift_and_the_forecasts(furuta, trained, monkeypatch):
    tuning = Tuning(trained, Bench(furuta))
    forecasts = {0: Forecast(episodes=9, successes=8, return_std=1, success_return_mean=2, success_return_std=1)}
    monkeypatch.setattr("servoloop.controller.drift.DriftDetector.add", lambda *_: tuning.schedule.episodes_begun == 2)
    tuning.adapt = lambda: RoundResult(forecasts=forecasts)
    tuning.schedule.work(3)
    tuning.commit()
    tuning.writer.close()
    tuning.state.save()
    result = workflows.finetune(trained, port="emulator", out="tuned", resume=True, robot_seconds=1)
    assert result["trials"] == 2
    assert result["chance_reliable"] == pytest.approx(tuning.selector.best_stats.chance_reliable, abs=1e-3)


def test_a_round_waits_for_rows_that_reach_the_log_late(furuta, trained, policy):
    tuning, said = Tuning(trained, Bench(furuta)), []
    tuning.bench.episode(policy.act)
    orders = [Order(job="adapt", rows=len(tuning.bench.rows)).model_dump_json().encode()]

    def listen(_wait_s):
        """The recorder is slow: each time that the learner looks, only a few more rows are there."""
        tuning.commit(10)
        return None if said else [orders.pop()] if orders else []

    process = LearnerProcess(
        SimpleNamespace(listen=listen, say=said.append), Run.open(trained), tuning.run, tuning.settings
    )
    process.strategy.adapt = lambda: RoundResult(note=str(process.state.log.count()))
    process.serve()
    assert RoundResult.model_validate_json(said[0]).note == str(len(tuning.bench.rows))


def test_the_trials_of_an_arm_cover_its_goals():
    workflows.train("so101", steps=32, config=write_config("eval_episodes = 1"), out="source")
    arm = find_target("so101").robot
    tuning = Tuning("source", Bench(arm))
    for _ in range(4):
        tuning.schedule._run_trial(tuning.selector.best)
    asked = list(dict.fromkeys(tuple(row.goal) for row in tuning.bench.rows if row.phase == Phase.POLICY))
    assert asked == [tuple(TrialGoals(arm.task, 0).goal(0, index)) for index in range(4)]


@pytest.fixture
def brief_conversion(monkeypatch):
    for name, value in {"SIMULATED_STEPS": 640, "Q_UPDATES": 20, "V_STEPS": 50}.items():
        monkeypatch.setattr(f"servoloop.finetune.strategies.conversion.{name}", value)


@pytest.mark.usefixtures("brief_conversion")
@pytest.mark.parametrize(
    ("source", "algo"), [("ppo", "sac"), ("online", "sac"), ("replay-ac", "sac"), ("sac", "online")]
)
def test_a_run_of_another_algorithm_keeps_its_actor_gets_a_critic_and_learns(furuta, source, algo):
    Path("quick.toml").write_text("eval_episodes = 1")
    workflows.train("furuta", algo=source, steps=32, config="quick.toml", out="source")
    tuning, start = Tuning("source", Bench(furuta), algo=algo, twin=False), Policy.load(Path("source/policy.onnx"))
    obs = np.float32(start.manifest.signature.probe)
    np.testing.assert_array_equal(tuning.newest().act(obs), start.act(obs))
    tuning.bench.loop.episode(Explorer(start, None, 0.02, np.random.default_rng(0)), Phase.EXPLORE, 0)
    tuning.commit()
    if algo == "online":
        assert tuning.state.updates == 300
        assert not hasattr(tuning.strategy, "replay")
    else:
        assert tuning.state.training.learner.q.updates == 20
        assert all(tuning.strategy.update_once() for _ in range(4))
    assert not np.array_equal(tuning.newest().act(obs), start.act(obs))
    tuning.state.save()
    assert FinetuneState.load(tuning.run, tuning.run, tuning.settings).updates == tuning.state.updates


@pytest.mark.usefixtures("brief_conversion")
def test_old_logs_train_with_an_edited_reward(furuta, folder, trained, policy):
    earlier = Bench(furuta)
    episode = earlier.episode(policy.act)
    edit(folder / "task.py", "up**3 * centred", "3 * up**3 * centred")
    tuning = Tuning(trained, Bench(furuta), find_target(folder), data=[str(recorded(earlier, "old").folder)])
    assert tuning.strategy.replay.real.state()["reward"].sum() == pytest.approx(3 * episode.total_reward, rel=1e-5)


def test_from_scratch_needs_no_model(furuta, folder):
    (folder / "model.xml").unlink()
    tuning = Tuning(None, Bench(furuta), find_target(folder))
    start = tuning.selector.best
    tuning.bench.loop.episode(Explorer(start, 1.0, 0.02, np.random.default_rng(0)), Phase.EXPLORE, 0)
    tuning.commit()
    assert all(tuning.strategy.update_once() for _ in range(4))
    seen = find_transitions(tuning.bench.steps(), furuta).obs
    np.testing.assert_allclose(tuning.state.training.learner.actor.obs_mean, seen.mean(axis=0), atol=1e-4)
    assert not np.array_equal(tuning.newest().act(seen), start.act(seen))
