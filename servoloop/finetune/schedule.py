"""Schedule: what the robot does next, which is a trial, a rest while the learner adapts, or an exploring episode.

Policies change only between episodes, with the robot disarmed. Which one is the best is for selector.py to say.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol

from servoloop.controller.drift import DriftDetector
from servoloop.controller.driver import NO_LIMIT_S, Driver, Play
from servoloop.core.errors import Fault, InputError
from servoloop.core.robot import Robot
from servoloop.finetune.goals import TrialGoals, goals_per_episode
from servoloop.finetune.judged import as_one_episode, judged_results
from servoloop.finetune.messages import NO_TWIN, RoundResult
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.selector import PolicySelector
from servoloop.finetune.settings import FinetuneSettings
from servoloop.formats.episodes import Episode
from servoloop.formats.log import Log
from servoloop.formats.log_row import Phase
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import Run
from servoloop.system.files import write_atomically

REST_S = 3.0
"""Kept back from the budget for bringing the robot to rest, unless that is over a fifth of what is left."""
OPENING_S = 0.5
"""Allowed for the start of an episode, before the policy acts."""
SHORTEST_S = 1.0
"""The least budget on which a first episode is begun."""
SLUMP_SHARE = 0.3
"""An episode is a slump if its return lies this share below the best policy's mean."""
SLUMP_EPISODES = 3
FINDINGS_SAID = 4


class LearnerHandle(Protocol):
    """The learner, as the robot's side sees it."""

    has_twin: bool

    def adapt(self) -> RoundResult:
        """Fit the twin and train in it, while the robot rests."""

    def judge(self, episode: int, goals: int) -> RoundResult:
        """Estimate in the twin what no sensor can tell of that episode under each goal, while the robot rests."""

    def roll_back(self) -> None:
        """Put the learner's actor back to the best policy."""

    def start_over(self) -> None:
        """The robot has changed, so steps from before the first episode in the SelectionFile are of another robot."""


@dataclass
class Schedule:
    """The run's policy file is the best policy at every moment."""

    driver: Driver
    robot: Robot
    run: Run
    selector: PolicySelector
    goals: TrialGoals
    settings: FinetuneSettings
    learner: LearnerHandle
    say: Callable[[str], None]
    armed_s: float = 0.0
    episodes_begun: int = 0
    held_goal: list[float] | None = None
    """The user's, for every episode."""
    played: list[Episode] = field(default_factory=list)
    drifts: list[int] = field(default_factory=list)
    """The episodes in which a drift was found."""
    findings: list[str] = field(default_factory=list)
    """How the robot differs from its model, by the latest twin."""
    _is_at_work: bool = False
    """True in `work`, where only a drift calls for learning. In `improve`, each failed trial of the best one does."""
    _detector: DriftDetector = field(default_factory=DriftDetector)
    """Watches the best policy, at work."""
    _budget_s: float = NO_LIMIT_S
    _first_episode: int = 1
    """Of the robot as it is now."""
    _learner_goes_next: bool = False
    """Whether the learner gets a turn before the best policy is tried again."""
    _has_new_corrections: bool = False
    """A person has just helped in what would have been a trial. The learner then gets a turn, whatever else is due."""
    _has_new_steps: bool = False
    """Since the twin was last fitted."""
    _has_said_findings: bool = False
    _last_judged: int = 0
    _slumps_in_a_row: int = 0
    _cannot_learn: bool = False
    """The task needs a twin, and none explains the robot."""

    def restore(self) -> None:
        """A stopped run may have left its last episode unjudged, and a candidate at any point of its trials."""
        stored = SelectionFile.load(self.run)
        self._first_episode = stored.first_episode
        self.selector.forecasts = dict(stored.forecasts)
        self.findings = stored.findings
        if self._twin_judges:
            self._resume_judging(stored)
        best, newest = self.selector.best, self._newest_policy()
        version = newest.manifest.version
        was_offered = version in stored.forecasts or bool(self.selector.stats(version).trials)
        if version > best.manifest.version and was_offered:
            self.selector.candidate = newest
            self.selector.judge_candidate()
        self._store_if_replaced(best)
        self._has_new_steps = bool(self.selector.episodes)

    def improve(self) -> None:
        """Go on until the best policy is proven and no candidate is on trial, or the budget is spent."""
        self._learner_goes_next = True
        self._budget_s = self.settings.robot_seconds
        self._run_while(
            lambda: not self._cannot_learn and (bool(self.selector.candidate) or not self.selector.is_proven)
        )
        best = self.selector.best
        self.selector.conclude(self.settings.trials)
        self._store_if_replaced(best)

    def work(self, episodes: float, seconds: float = math.inf) -> None:
        """Keep the robot at its task, and learn only after a drift, or while its best policy is failing."""
        self._is_at_work = True
        self._detector = DriftDetector()
        self._budget_s = min(seconds, NO_LIMIT_S)
        self._run_while(lambda: len(self.played) < episodes)

    def _run_while(self, wanted: Callable[[], bool]) -> None:
        selector = self.selector
        while wanted() and self._has_time():
            due_for_trial = selector.next_trial()
            # The learner waits until the best policy has had a trial, and any candidate has been judged.
            is_learners_turn = self._learner_goes_next and bool(selector.best_stats.trials) and not selector.candidate
            is_learners_turn, self._has_new_corrections = is_learners_turn or self._has_new_corrections, False
            if self._cannot_learn:
                self._run_trial(due_for_trial or selector.best)
            elif due_for_trial and not (is_learners_turn and self._is_worth_adapting()):
                self._run_trial(due_for_trial)
            elif self.learner.has_twin and self._has_new_steps:
                if not self._is_worth_adapting():
                    return
                self._adapt()
            else:
                self._explore()

    def _has_time(self, episodes: int = 1) -> bool:
        """An episode that will be cut short proves nothing, so one is begun only if it would be the first."""
        needed_s = episodes * (self.robot.spec.episode.seconds + OPENING_S) + REST_S
        return self._budget_s - self.armed_s >= (needed_s if self.episodes_begun else SHORTEST_S)

    def _is_worth_adapting(self) -> bool:
        """A round takes minutes. After the first, there must be time left for the trials that its result needs."""
        trials = self.selector.trials_to_conclude(self.settings.trials)
        episodes = math.ceil(trials / self._goals_in(Phase.POLICY))
        return self._is_at_work or not self.selector.forecasts or self._has_time(episodes)

    def _adapt(self) -> None:
        result = self.learner.adapt()
        self._learner_goes_next = False
        self._has_new_steps = False
        self._take_in(result)

    def _take_in(self, result: RoundResult) -> None:
        if result.candidate is not None:
            self.selector.candidate = self._newest_policy()
        if result.findings is not None:
            if result.findings and not self._has_said_findings and not result.findings[0].startswith(NO_TWIN):
                self._has_said_findings = True
                self.say("the twin finds that " + "; ".join(result.findings[:FINDINGS_SAID]))
            self.findings = result.findings
        if result.note:
            self.say(result.note)
        if result.gives_up_twin and self.robot.task.judges_by_simulator:
            self._cannot_learn = True
        elif result.gives_up_twin:
            self.learner.has_twin = False
        self.selector.forecasts |= result.forecasts
        self._save_selection()

    def _run_trial(self, policy: Policy) -> None:
        selector, best = self.selector, self.selector.best
        version = policy.manifest.version
        first_trial = len(selector.stats(version).trials)
        trials = range(first_trial, first_trial + self._goals_in(Phase.POLICY))
        goals = [goal for trial in trials if (goal := self.goals.goal(version, trial))]
        results = self._play(policy, Phase.POLICY, goals)
        if not results:
            return
        if results[0].had_help:
            self._has_new_corrections = True
        elif policy is not best:
            self._watch_for_slump(results)
        elif self._is_at_work:
            if self._detector.add(as_one_episode(results)):
                self._start_over()
        elif not all(each.success for each in results):
            self._learner_goes_next = True
        self._count(policy, results)
        self._store_if_replaced(best)

    def _explore(self) -> None:
        policy = self._newest_policy()
        self._learner_goes_next = False
        if results := self._play(policy, Phase.EXPLORE, []):
            self._watch_for_slump(results)
            self._count(policy, results)

    def _count(self, policy: Policy, results: list[Episode]) -> None:
        self.selector.add(policy, *results)
        if self._twin_judges:
            self._last_judged = self.episodes_begun
            self._save_selection()

    def _goals_in(self, phase: Phase) -> int:
        """How many goals an episode goes through."""
        has_several = phase == Phase.POLICY and self._twin_judges and not self.held_goal
        return goals_per_episode(self.robot) if has_several else 1

    def _judge(self, episode: Episode, goals: int) -> list[Episode]:
        """The newest one, in the twin."""
        judgement = self.learner.judge(self.episodes_begun, goals)
        self._take_in(judgement)
        return judged_results(episode, judgement.estimates, goals)

    def _resume_judging(self, stored: SelectionFile) -> None:
        """The file is written before the first episode, or a resumed run would take staying up for a success."""
        self._last_judged = self.episodes_begun if stored.judged is None else stored.last_judged
        if self._last_judged < self.episodes_begun:
            for episode in Log(self.run.log).episodes(self.episodes_begun):
                self.selector.episodes += self._judge(episode, self._goals_in(episode.phase))
            self._last_judged = self.episodes_begun
        self._save_selection()

    @property
    def _twin_judges(self) -> bool:
        """Whether the task's success or reward reads the simulator, so that the robot alone cannot tell them."""
        return self.learner.has_twin and self.robot.task.judges_by_simulator

    def _play(self, policy: Policy, phase: Phase, goals: list[list[float]]) -> list[Episode]:
        """One episode, through `goals` in turn. Returns a result for each, or none if it shows nothing."""
        settings = self.settings
        explores = phase == Phase.EXPLORE
        left_s = self._budget_s - self.armed_s
        goals = [self.held_goal] if self.held_goal else goals
        self.episodes_begun += 1
        order = Play(
            number=self.episodes_begun,
            seed=settings.seed,
            explores=explores,
            scale=None if settings.algo == "online" else settings.exploration,
            goal=goals[0] if goals else None,
            later_goals=goals[1:],
            act_within_s=left_s - min(REST_S, left_s / 5),
            armed_within_s=left_s,
            waiting_counts=self._is_at_work,
        )
        episode, armed_s = self.driver.play(policy, order)
        self.armed_s += armed_s
        self._has_new_steps = True
        if episode is None:
            return []
        results = self._judge(episode, self._goals_in(phase)) if self._twin_judges else [episode]
        self.played.append(as_one_episode(results) if results else episode)
        played = f"exploring with version {episode.version}" if explores else f"version {episode.version}"
        came_to = "; then ".join(map(str, results)) or "no twin could judge it"
        self.say(f"episode {self.episodes_begun}, {played}: {came_to}")
        return results

    def _start_over(self) -> None:
        """A policy that still succeeds after a drift has lost something all the same, so the learner gets a turn."""
        self.drifts.append(self.episodes_begun)
        self.say("results have drifted: the robot seems to have changed, so it is measured afresh")
        self.selector.forget()
        self._has_said_findings = False
        self._first_episode = self.episodes_begun
        self._save_selection()
        self.learner.start_over()
        self._learner_goes_next = True

    def _save_selection(self) -> None:
        SelectionFile(
            first_episode=self._first_episode,
            forecasts=self.selector.forecasts,
            judged=self.selector.episodes if self._twin_judges else None,
            last_judged=self._last_judged,
            findings=self.findings,
        ).save(self.run)

    def _watch_for_slump(self, results: list[Episode]) -> None:
        """Roll the learner back once several of its policies in a row have done far worse than the best."""
        episode = as_one_episode(results)
        if episode.had_help or not self.selector.best_stats.trials:
            return
        best_return = fmean(self.selector.best_stats.returns)
        has_slumped = episode.total_reward < best_return - SLUMP_SHARE * abs(best_return)
        self._slumps_in_a_row = self._slumps_in_a_row + 1 if has_slumped else 0
        if self._slumps_in_a_row == SLUMP_EPISODES:
            self._slumps_in_a_row = 0
            self.learner.roll_back()
            self.say("the learner has got worse, and goes back to the best policy")

    def _store_if_replaced(self, earlier: Policy) -> None:
        best = self.selector.best
        if best is not earlier:
            write_atomically(self.run.policy, best.data)
            self.say(f"version {best.manifest.version} is now the best policy")
            if self._is_at_work:
                self._detector = DriftDetector()
                for trial in self.selector.best_stats.trials:
                    self._detector.add(trial)

    def _newest_policy(self) -> Policy:
        """The learner's newest policy, checked like any other, or the best one if the learner has none yet."""
        if not self.run.candidate.exists():
            return self.selector.best
        try:
            policy = Policy.load(self.run.candidate)
            policy.require(self.robot)
        except InputError as error:
            raise Fault(f"the learner handed over a bad policy: {error}") from error
        return policy
