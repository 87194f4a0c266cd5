"""The robot's side of fine-tuning: episode after episode, with policies swapped while it rests disarmed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from servoloop.controller.contest import Contest
from servoloop.controller.explore import Explorer
from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Episode
from servoloop.controller.loop import Loop
from servoloop.controller.policy import Policy
from servoloop.core.errors import Fault, InputError
from servoloop.core.files import write_atomically
from servoloop.core.robot import Robot
from servoloop.core.run import Run
from servoloop.core.steps import Phase
from servoloop.core.validation import Table

REST_S = 3.0
"""Kept back from the budget for bringing the robot to rest, unless that is over a third of what is left."""
SHORTEST_S = 1.0


class Verdict(Table):
    """What came of a round of thinking."""

    candidate: int | None = None
    """The version, now in the run's candidate file, that passed the gate."""
    vouched: list[int] = []  # noqa: RUF012 - pydantic copies it
    note: str = ""


class Coach(Protocol):
    """The learner, as the robot's side sees it."""

    def think(self) -> Verdict:
        """Fit the twin and practise, while the robot rests. Without a twin it answers at once."""

    def roll_back(self) -> None: ...


@dataclass
class Practice:
    """The run's policy file is the best policy at every moment."""

    loop: Loop
    robot: Robot
    run: Run
    contest: Contest
    settings: FinetuneSettings
    coach: Coach
    say: Callable[[str], None]

    def play(self) -> None:
        """Go on until the best policy is proved or the budget is spent."""
        loop, contest = self.loop, self.contest
        loop.rng = np.random.default_rng([self.settings.seed, loop.episodes_begun])
        fresh_steps = bool(contest.episodes)
        while not contest.proved:
            left_s = self.settings.robot_seconds - loop.armed_s
            # An episode that will be cut short proves nothing, so one is begun only if it would be the first.
            if left_s < (self.robot.spec.episode.seconds + REST_S if loop.episodes_begun else SHORTEST_S):
                return
            trial = contest.next_trial()
            if trial is None and fresh_steps:
                self._think()
                fresh_steps = False
            else:
                self._episode(trial, left_s)
                fresh_steps = True

    def _think(self) -> None:
        verdict = self.coach.think()
        if verdict.note:
            self.say(verdict.note)
            self.contest.vouched = set(verdict.vouched)
        if verdict.candidate is not None:
            self.contest.challenger = self._newest()

    def _episode(self, trial: Policy | None, left_s: float) -> Episode | None:
        loop, contest, policy = self.loop, self.contest, trial or self._newest()
        scale = None if self.settings.algo == "online" else self.settings.exploration
        act = policy.act if trial else Explorer(policy, scale, self.robot.spec.period_s, loop.rng)
        phase, version = Phase.POLICY if trial else Phase.EXPLORE, policy.manifest.version
        episode = loop.episode(act, phase, version, left_s - min(REST_S, left_s / 3), left_s)
        if episode:
            self.say(
                f"episode {loop.episodes_begun}, {'trying' if trial else 'exploring with'} version {version}: {episode}"
            )
            best = contest.best
            if contest.enter(policy, episode):
                self.coach.roll_back()
                self.say("the learner has got worse, and goes back to the best policy")
            if contest.best is not best:
                write_atomically(self.run.policy, contest.best.data)
                self.say(f"version {version} is now the best policy")
        return episode

    def _newest(self) -> Policy:
        """The learner's newest policy, checked like any other, or the best one if the learner has none yet."""
        if not self.run.candidate.exists():
            return self.contest.best
        try:
            policy = Policy.load(self.run.candidate)
            policy.require(self.robot.meaning())
        except InputError as error:
            raise Fault(f"the learner handed over a bad policy: {error}") from error
        return policy
