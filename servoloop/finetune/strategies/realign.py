"""Teaches the actor to allow for a camera whose zero is off, by imitating a policy that is given the true positions.

Practice alone is slow at this: the task's reward reads the same camera, and so leads to the wrong place too. The actor
drives the twin, and the teacher says what it would have done at each step, as in DAgger.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.history import History
from servoloop.core.robot import Robot
from servoloop.core.spec import RobotSpec
from servoloop.core.twin import Twin
from servoloop.formats.policy.file import Policy
from servoloop.learn.algorithms.sac import IMITATION_LR, Sac
from servoloop.learn.imitation import imitation_loss
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.evaluation import play_episodes
from servoloop.system.progress import counted

ROUNDS, ROBOTS, UPDATES = 2, 96, 1_500
"""In each round, so many robots play for an episode's time, and the actor then has so many updates."""
ACTION_NOISE = 0.15
"""On the scale from -1 to 1. It shows the actor how the teacher recovers."""


def _position_offsets(spec: RobotSpec, twin: Twin | None) -> Array:
    """[sensor]: the twin's offsets of the sensors that say where something is, and 0 for the rest."""
    values = twin.values if twin else {}
    return np.array([values.get(f"offset.{s.name}", 0.0) if s.source and s.unit == "m" else 0.0 for s in spec.sensors])


@dataclass(frozen=True)
class ShiftedPolicy:
    """A policy whose readings have had these [sensor] offsets taken off."""

    robot: Robot
    policy: Policy
    offsets: Array

    def act(self, history: History) -> Array:
        return self.policy.act(self.robot.task.observe(replace(history, values=history.values - self.offsets)))

    def play(self, episodes: int, seed: int, working: Callable[[], None]) -> tuple[Array, Mask]:
        """The return and the success of each."""
        env = RobotBatch(self.robot, episodes, seed)

        def act(_obs: Array) -> Array:
            working()
            return self.act(env.stepper.history)

        return play_episodes(env, act)


def possible_teachers(robot: Robot, policy: Policy, last_twin: Twin | None) -> list[ShiftedPolicy]:
    """The policy may allow for no offsets so far, or for the last twin's. Those within a sensor's `bias` need none."""
    now = _position_offsets(robot.spec, robot.twin)
    shifts = np.unique([now, now - _position_offsets(robot.spec, last_twin)], axis=0)
    trained_for = np.array([each.bias for each in robot.spec.sensors])
    return [ShiftedPolicy(robot, policy, each) for each in shifts if (np.abs(each) > trained_for).any()]


def imitate(
    sac: Sac,
    act: Callable[[Array], Array],
    teacher: ShiftedPolicy,
    rng: np.random.Generator,
    working: Callable[[], None],
) -> None:
    """Fit the actor, which `act` runs, to the teacher. In the first round the teacher drives."""
    robot, signature, optimiser = teacher.robot, sac.collector.signature, sac.actor_optimiser
    update = optimiser.captured_step(lambda *examples: [imitation_loss(sac.actor, *examples)])
    no_noise = np.zeros((sac.settings.batch_size, len(signature.observations)), dtype=np.float32)
    seen, answers = [], []
    for done in counted(range(ROUNDS)):
        env = RobotBatch(robot, ROBOTS, int(rng.integers(2**31)), practice=True)
        for _ in range(robot.spec.episode_steps):
            working()
            seen.append(env.obs)
            answers.append(signature.to_unit(teacher.act(env.stepper.history)))
            action = signature.to_unit(act(env.obs)) if done else answers[-1]
            env.step(signature.from_unit(np.clip(action + ACTION_NOISE * rng.standard_normal(action.shape), -1, 1)))

        obs, actions = np.concatenate(seen, dtype=np.float32), np.concatenate(answers, dtype=np.float32)
        for updates in range(UPDATES):
            working()
            optimiser.lr = IMITATION_LR * (1 - updates / UPDATES)
            rows = rng.integers(len(obs), size=len(no_noise))
            update(obs[rows], actions[rows], no_noise)
    optimiser.lr = sac.actor_lr
