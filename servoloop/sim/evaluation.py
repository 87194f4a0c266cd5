"""Makes a target's environments, and scores a policy in them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.errors import Fault
from servoloop.core.history import History
from servoloop.core.target import Target
from servoloop.formats.policy.visits import Visits
from servoloop.sim.envs.batch_env import BatchEnv, StepResult
from servoloop.sim.envs.gym_batch import GymBatch
from servoloop.sim.mujoco_log import silence_mujoco

if TYPE_CHECKING:
    from servoloop.sim.envs.robot_batch import RobotBatch

MAX_AT_ONCE = 128
GYMNASIUM_AT_ONCE = 16
"""More would be no faster, and some environments are slow to make."""
VISITED_EPISODES = 32
ROBOTS_A_THREAD = 8
"""The fewest that are worth waking a thread for."""


@dataclass(frozen=True)
class Score:
    return_mean: float
    return_std: float
    success_rate: float | None
    """None where the target has no notion of success."""
    episodes: int = 0


def make_batch(target: Target, size: int, seed: int, practice: bool = False, threads: int = 1) -> BatchEnv:
    """With `practice`, half of a robot's episodes start from its wider practice ranges. `threads` change no result."""
    if target.robot:
        from servoloop.sim.envs.robot_batch import RobotBatch  # A Gymnasium id may need no MuJoCo.

        goal = None if target.goal is None else np.array(target.goal)
        useful_threads = max(1, min(threads, size // ROBOTS_A_THREAD))
        return RobotBatch(target.robot, size, seed, practice, goal, useful_threads)
    batch = GymBatch(target, size, seed)
    silence_mujoco()
    return batch


def checked_step(env: BatchEnv, actions: Array) -> StepResult:
    """Step, and stop at the first NaN, before it reaches a weight or a score."""
    if not np.isfinite(actions).all():
        raise Fault("the policy's action was NaN or infinite")
    step = env.step(actions)
    checked = {
        "observation": (step.next_obs, env.obs),
        "privileged input": (step.next_privileged, env.privileged),
        "reward": (step.reward,),
    }
    for what, arrays in checked.items():
        if not all(np.isfinite(each).all() for each in arrays if each.size):
            raise Fault(f"{env.signature.name} returned a NaN or infinite {what}")
    return step


def play_episodes(
    env: BatchEnv, act: Callable[[Array], Array], visits: Visits | None = None, episodes: int = 0, steps: int = 0
) -> tuple[Array, Mask]:
    """The return and the success of the first episodes to begin. The first to end would favour the short ones.

    There is one for each environment, or `episodes` if that is more, and then further ones while they are likely to
    end within `steps` steps in all. `visits` is given each history that a robot's policy acts on.
    """
    size = len(env.obs)
    returns, successes = [0.0] * size, [False] * size
    playing = np.arange(size)  # The number of each environment's episode.
    so_far = np.zeros(size)
    running = np.ones(size, dtype=bool)
    steps_taken = 0
    while running.any():
        if visits:
            visits.add(cast("RobotBatch", env).stepper.history[running])
        step = checked_step(env, act(env.obs))
        so_far += step.reward
        steps_taken += size
        for index in np.flatnonzero(step.ended & running):
            returns[playing[index]], successes[playing[index]] = so_far[index], step.success[index]
            mean_length = steps_taken / len(returns)
            all_have_gone_on = bool(running.all())
            if len(returns) < episodes or (all_have_gone_on and steps_taken + size * mean_length <= steps):
                playing[index], so_far[index] = len(returns), 0.0
                returns.append(0.0)
                successes.append(False)
            else:
                running[index] = False
    return np.array(returns), np.array(successes)


def score(
    target: Target,
    act: Callable[[Array], Array],
    episodes: int,
    seed: int,
    visits: Visits | None = None,
    threads: int = 1,
    steps: int = 0,
) -> Score:
    """Play `episodes` episodes, and more if they fit into `steps` steps."""
    batches = []
    if target.robot:  # In batches that each have a seed of their own.
        for first in range(0, episodes, MAX_AT_ONCE):
            env = make_batch(target, min(MAX_AT_ONCE, episodes - first), seed + (first << 32), threads=threads)
            batches.append(play_episodes(env, act, visits, steps=steps * len(env.obs) // episodes))
    else:
        env = make_batch(target, min(GYMNASIUM_AT_ONCE, episodes), seed)
        batches.append(play_episodes(env, act, episodes=episodes, steps=steps))
    returns, successes = (np.concatenate(column) for column in zip(*batches, strict=True))
    success_rate = float(successes.mean()) if env.judges_success else None
    return Score(float(returns.mean()), float(returns.std()), success_rate, len(returns))


def simulated_visits(target: Target, act: Callable[[Array], Array]) -> History:
    """A sample of the histories that a policy visits on a simulated robot."""
    assert target.robot, "only a robot has histories"
    visits = Visits(target.robot)
    score(target, act, VISITED_EPISODES, 0, visits)
    return visits.sample()
