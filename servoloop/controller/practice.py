"""The robot's side of fine-tuning: episode after episode, with policies swapped while it rests disarmed."""

from collections.abc import Iterator
from typing import NamedTuple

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

REST_S = 3.0
"""Kept back from the budget for bringing the robot to rest, unless that is over a third of what is left."""
SHORTEST_S = 1.0


class Played(NamedTuple):
    episode: Episode
    promoted: bool
    slumped: bool


def practise(loop: Loop, robot: Robot, run: Run, contest: Contest, settings: FinetuneSettings) -> Iterator[Played]:
    """Play until the best policy is proved or the budget is spent. The run's policy file is always the best one."""
    loop.rng = np.random.default_rng([settings.seed, loop.episodes_begun])
    while not contest.proved:
        left_s = settings.robot_seconds - loop.armed_s
        # An episode that will be cut short proves nothing, so it is begun only when it would be the first.
        if left_s < (robot.spec.episode.seconds + REST_S if loop.episodes_begun else SHORTEST_S):
            return
        trial = contest.next_trial()
        policy = trial or _newest(run, robot, contest.best)
        act = policy.act if trial else Explorer(policy, settings.exploration, robot.spec.period_s, loop.rng)
        phase = Phase.POLICY if trial else Phase.EXPLORE
        if episode := loop.episode(act, phase, policy.manifest.version, left_s - min(REST_S, left_s / 3), left_s):
            best = contest.best
            slumped = contest.enter(policy, episode)
            if contest.best is not best:
                write_atomically(run.policy, contest.best.data)
            yield Played(episode, contest.best is not best, slumped)


def _newest(run: Run, robot: Robot, best: Policy) -> Policy:
    """The learner's newest policy, checked like any other, or the best one if the learner has none yet."""
    if not run.candidate.exists():
        return best
    try:
        policy = Policy.load(run.candidate)
        policy.require(robot.meaning())
    except InputError as error:
        raise Fault(f"the learner handed over a bad policy: {error}") from error
    return policy
