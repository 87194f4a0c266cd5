"""Schedule: episode after episode, with policies swapped while the robot rests disarmed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from pydantic import Field

from servoloop.controller.drift import has_drifted
from servoloop.controller.driver import Driver, Play
from servoloop.controller.finetune.contest import Contest, Forecast
from servoloop.controller.finetune.settings import FinetuneSettings
from servoloop.controller.log import Episode
from servoloop.controller.policy import Policy
from servoloop.core.errors import Fault, InputError
from servoloop.core.files import write_atomically
from servoloop.core.robot import Robot
from servoloop.core.run import Run
from servoloop.core.validation import Table

REST_S = 3.0
"""Kept back from the budget for bringing the robot to rest, unless that is over a fifth of what is left."""
OPENING_S = 0.5
SHORTEST_S = 1.0


class Verdict(Table):
    """What came of a round of thinking."""

    candidate: int | None = None
    """The version, now in the run's candidate file, that passed the gate."""
    forecasts: dict[int, Forecast] = Field(default_factory=dict)
    """For the best policy and the candidate, by version."""
    note: str = ""


class Coach(Protocol):
    """The learner, as the robot's side sees it."""

    def think(self) -> Verdict:
        """Fit the twin and practise, while the robot rests. Without a twin it answers at once."""

    def roll_back(self) -> None: ...

    def start_over(self) -> None:
        """The robot has changed, so steps from before the last episode are of another robot."""


@dataclass
class Schedule:
    """The run's policy file is the best policy at every moment."""

    driver: Driver
    robot: Robot
    run: Run
    contest: Contest
    settings: FinetuneSettings
    coach: Coach
    say: Callable[[str], None]
    armed_s: float = 0.0
    begun: int = 0
    played: list[Episode] = field(default_factory=list)
    drifts: list[int] = field(default_factory=list)

    def take_up(self) -> None:
        """A run that was stopped may have left a candidate in the middle of its trials, or just after them."""
        best, newest = self.contest.best, self._newest()
        if newest.manifest.version > best.manifest.version and self.contest.trials(newest.manifest.version):
            self.contest.challenger = newest
            self.contest.judge(newest)
        if self.contest.best is not best:
            write_atomically(self.run.policy, self.contest.best.data)

    def improve(self) -> None:
        """Go on until the best policy is proved or the budget is spent."""
        self._go_on(lambda: not self.contest.proved)

    def work(self, episodes: float) -> None:
        """Keep the robot at its task, and learn only after a drift, or while its best policy fails."""
        self.contest.working = True
        self._go_on(lambda: len(self.played) < episodes)

    def _go_on(self, wanted: Callable[[], bool]) -> None:
        fresh_steps = bool(self.contest.episodes)
        while wanted():
            left_s = self.settings.robot_seconds - self.armed_s
            # An episode that will be cut short proves nothing, so one is begun only if it would be the first.
            if left_s < (self.robot.spec.episode.seconds + OPENING_S + REST_S if self.begun else SHORTEST_S):
                return
            trial = self.contest.next_trial()
            # A policy that still succeeds after a drift has lost something all the same.
            if fresh_steps and (trial is None or self.drifts[-1:] == [self.begun]):
                self._think()
                fresh_steps = False
            else:
                self._episode(trial or self._newest(), trial is None, left_s)
                fresh_steps = True

    def _think(self) -> None:
        verdict = self.coach.think()
        if verdict.note:
            self.say(verdict.note)
        self.contest.forecasts |= verdict.forecasts
        if verdict.candidate is not None:
            self.contest.challenger = self._newest()

    def _episode(self, policy: Policy, explores: bool, left_s: float) -> None:
        contest, settings, version = self.contest, self.settings, policy.manifest.version
        self.begun += 1
        order = Play(
            number=self.begun,
            seed=settings.seed,
            explores=explores,
            scale=None if settings.algo == "online" else settings.exploration,
            act_within_s=left_s - min(REST_S, left_s / 5),
            armed_within_s=left_s,
        )
        episode, armed_s = self.driver.play(policy, order)
        self.armed_s += armed_s
        if episode is None:
            return
        self.played.append(episode)
        self.say(f"episode {self.begun}, {'exploring with ' * explores}version {version}: {episode}")
        best = contest.best
        if contest.working and policy is best and not explores and has_drifted(contest.trials(version), episode):
            self.drifts.append(self.begun)
            self.say("returns have drifted: the robot seems to have changed, so it is measured afresh")
            contest.forget()
            self.coach.start_over()
        if contest.enter(policy, episode):
            self.coach.roll_back()
            self.say("the learner has got worse, and goes back to the best policy")
        if contest.best is not best:
            write_atomically(self.run.policy, contest.best.data)
            self.say(f"version {version} is now the best policy")

    def _newest(self) -> Policy:
        """The learner's newest policy, checked like any other, or the best one if the learner has none yet."""
        if not self.run.candidate.exists():
            return self.contest.best
        try:
            policy = Policy.load(self.run.candidate)
            policy.require(self.robot)
        except InputError as error:
            raise Fault(f"the learner handed over a bad policy: {error}") from error
        return policy
