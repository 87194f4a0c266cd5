"""Simulated robots as a BatchEnv: the Stepper over the MuJoCo plant."""

from dataclasses import replace

import numpy as np

from servoloop.core.arrays import Array, Mask, State
from servoloop.core.errors import Fault
from servoloop.core.guard.limit import Trip
from servoloop.core.robot import Robot
from servoloop.core.stepper import Stepper
from servoloop.sim.envs.batch_env import StepResult
from servoloop.sim.plant import MujocoPlant

PRACTICE_SHARE = 0.5
"""Of training episodes: those that start from the wider poses of `simulation.practice`."""
MOST_DIVERGED_SHARE, FEW_DIVERGED = 0.05, 3
"""When more than this share of the episodes diverge, and at least this many, the model is at fault."""


class RobotBatch:
    judges_success = True

    def __init__(
        self, robot: Robot, size: int, seed: int, practice: bool = False, goal: Array | None = None, threads: int = 1
    ) -> None:
        """`practice` is for training: wider start poses, and goals that change. `goal` is held in every episode."""
        self.signature = robot.signature()
        self.plant = MujocoPlant(robot, size, np.random.default_rng(seed), threads)
        self.stepper = Stepper(robot, size)
        self._task = robot.task
        self._goal = goal
        self._practice_share = PRACTICE_SHARE if practice else 0.0
        every_s = robot.spec.simulation.new_goal_every_s
        self._new_goal_chance = robot.spec.period_s / every_s if every_s and practice and goal is None else 0.0
        self._episodes = self._diverged_episodes = 0
        self._last_reward = np.zeros(size)
        self.plant.arm()
        self.restart(np.ones(size, dtype=bool))

    def restart(self, which: Mask) -> None:
        from_practice_pose = self.plant.rng.random(len(which)) < self._practice_share
        self.plant.reset(which, from_practice_pose)
        self.stepper.restart(self.plant.read(), which)
        self.stepper.guard.renew(which)
        self.stepper.begin_episode(which, self.plant.rng)
        if self._goal is not None:
            self.stepper.history.goal[which] = self._goal
        self._episodes += int(which.sum())
        self._observe()

    def hold_goal(self, goal: Array) -> None:
        """From now on, and in every later episode."""
        self._goal = self.stepper.history.goal[:] = goal
        if self.plant.truth:
            self.plant.truth.restart_means(np.ones(len(self.obs), dtype=bool))
        self._observe()

    def advance(self, actions: Array) -> StepResult:
        """One tick of a policy's actions, with no restart after it."""
        applied = self.stepper.act(np.asarray(actions, dtype=np.float64))
        for robot in np.flatnonzero(self.stepper.guard.trips == Trip.NON_FINITE):
            raise Fault(self.stepper.guard.cause(int(robot)))
        self.plant.write(applied)
        self.stepper.sense(self.plant.read())
        score = self.stepper.score(self.plant.truth)
        self._change_goals()
        obs_before, privileged_before = self.obs, self.privileged
        self._observe()
        step = StepResult(
            self.obs, score.reward, score.terminated, score.truncated, score.success, self.privileged, score.terms
        )
        if self.plant.diverged.any():
            step = self._cut_diverged(step, obs_before, privileged_before)
        self._last_reward = step.reward
        return step

    def step(self, actions: Array) -> StepResult:
        step = self.advance(actions)
        if step.ended.any():
            self.restart(step.ended)
        return step

    def state(self) -> State:
        rng = self.plant.rng.bit_generator.state
        state: State = {"plant": self.plant.state(), "stepper": self.stepper.state(), "rng": rng}
        counts = np.array([self._episodes, self._diverged_episodes])
        state |= {"episode_counts": counts, "last_reward": self._last_reward}
        if self.plant.truth:
            state["truth"] = self.plant.truth.state()
        return state

    def restore(self, state: State) -> None:
        self.plant.restore(state["plant"])
        self.stepper.restore(state["stepper"])
        self.plant.rng.bit_generator.state = state["rng"]
        if "episode_counts" in state:  # A released checkpoint lacks them.
            self._episodes, self._diverged_episodes = map(int, state["episode_counts"])
            self._last_reward = np.array(state["last_reward"])
        if self.plant.truth and "truth" in state:  # The task may have begun to read the simulator since.
            self.plant.truth.restore(state["truth"])
        self._observe()

    def _observe(self) -> None:
        self.obs = self.stepper.observe()
        self.privileged = self._task.observe_privileged(self.stepper.history, self.plant.truth)

    def _change_goals(self) -> None:
        """To a learner this is one more thing that the world does at random, so the episode goes on."""
        if not self._new_goal_chance:
            return
        which = self.plant.rng.random(len(self.obs)) < self._new_goal_chance
        if which.any():
            self.stepper.history.goal[which] = self._task.draw_goals(self.plant.rng, int(which.sum()))
            if self.plant.truth:
                self.plant.truth.restart_means(which)

    def _cut_diverged(self, step: StepResult, obs_before: Array, privileged_before: Array) -> StepResult:
        """End those episodes as if nothing had moved and time had run out, so that no learner seeks or shuns it."""
        diverged = self.plant.diverged
        self._diverged_episodes += int(diverged.sum())
        is_frequent = self._diverged_episodes > MOST_DIVERGED_SHARE * self._episodes
        if is_frequent and self._diverged_episodes >= min(FEW_DIVERGED, len(diverged)):
            raise self.plant.model.divergence_fault()
        return replace(
            step,
            next_obs=np.where(diverged[:, None], obs_before, step.next_obs),
            next_privileged=np.where(diverged[:, None], privileged_before, step.next_privileged),
            reward=np.where(diverged, self._last_reward, step.reward),
            reward_terms={name: np.where(diverged, 0.0, term) for name, term in step.reward_terms.items()},
            terminated=step.terminated & ~diverged,
            truncated=step.truncated | diverged,
            success=step.success & ~diverged,
        )
