"""Reads the logs of `--data` as transitions, and chooses those that are worth imitating."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from servoloop.core.arrays import Mask
from servoloop.core.robot import Robot
from servoloop.formats.log import Log
from servoloop.formats.transitions import Transitions


def data_steps(logs: Sequence[Log], robot: Robot, imitates_policies: bool) -> Iterator[Transitions]:
    """All of them, in parts. A person's steps are imitated where their episode reached the target.

    If no episode did, the task cannot tell, and all are imitated that the person did not mark as failures.
    `imitates_policies` is for an actor that knows nothing yet: it learns from a policy's successes too.
    """

    def parts() -> Iterator[Transitions]:
        return (part for log in logs for part in log.transitions(robot) if len(part.row))

    def teaches(part: Transitions) -> Mask:
        return _is_in_a_success(part, robot.spec.hold_steps) & (part.by_person | imitates_policies)

    tells_success = any(teaches(part).any() for part in parts())
    for part in parts():
        yield replace(part, imitated=teaches(part)) if tells_success else part


@dataclass
class DataSummary:
    steps: int = 0
    episodes: int = 0
    imitated_episodes: int = 0
    """By an actor that knows nothing yet."""
    only_marks_tell_success: bool = False
    steps_to_reward: float = 0.0
    """In the median imitated episode: those before the reward first changes. With a dense reward there are none."""

    @property
    def least_gamma(self) -> float:
        """The discount whose horizon is that long. With a shorter one, a policy gives up reliability to be quick."""
        return round(1 - 1 / max(1.0, self.steps_to_reward), 4)

    def __str__(self) -> str:
        return f"{self.steps:,} steps in {self.episodes} episodes, of which {self.imitated_episodes} are imitated"


def summarise_data(logs: Sequence[Log], robot: Robot) -> DataSummary:
    summary, has_success, task_sees_one = DataSummary(), False, False
    waits: list[int] = []
    for part in data_steps(logs, robot, imitates_policies=True):
        summary.steps += len(part.row)
        summary.episodes += len(set(part.episode))
        for episode in set(part.episode[part.imitated]):
            rewards = part.reward[part.episode == episode]
            waits.append(int(np.argmax(rewards != rewards[0])))
        has_success |= bool(part.on_target.any())
        task_sees_one |= bool(robot.task.on_target(part.history).any())
    summary.imitated_episodes = len(waits)
    summary.steps_to_reward = float(np.median(waits or [0]))
    summary.only_marks_tell_success = has_success and not task_sees_one and any(log.marks() for log in logs)
    return summary


def _is_in_a_success(steps: Transitions, hold: int) -> Mask:
    """[step]: its episode ends on target, or stays there for `hold` steps. People often go on after a success."""
    is_last = np.append(np.diff(steps.episode) != 0, True)
    index = np.arange(len(steps.row))
    starts_anew = ~steps.on_target | np.roll(is_last, 1)
    on_target_for = index - np.maximum.accumulate(np.where(starts_anew, index - steps.on_target, -1))
    has_succeeded = (on_target_for >= hold) | (is_last & steps.on_target & ~steps.terminated)
    return np.isin(steps.episode, steps.episode[has_succeeded])
