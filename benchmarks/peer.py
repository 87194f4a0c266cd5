"""Trains one library on one task until it reaches a mark, and prints its learning curve as JSON lines.

Every library, servoloop too, gets the same clock and the same judge. The clock is the process's CPU time, with
start-up and without evaluations. On one core that is the wall time of a quiet machine. Each library is imported only
when it is asked for, so this file runs in a peer's own environment.
"""

import argparse
import json
import math
import resource
import time
from importlib import import_module

import gymnasium
import numpy as np

EVAL_SEED = 1_000_000
GROWTH = 1.1
"""The clock grows by this factor from one evaluation to the next, so that it errs by the same share for all."""
RLTOOLS_STEPS = 1_000_000
"""It stops at 10,000 by default. This is also the size of its replay, which is then the same as the others'."""


class Judge:
    def __init__(self, options):
        self.options = options
        self.off_the_clock = 0.0
        self.next_s = options.gap
        self.envs = []

    def is_over(self, steps, act):
        """Call it after each step. `act` is the policy without noise, from a batch of observations to actions."""
        options = self.options
        seconds = time.process_time() - self.off_the_clock
        if seconds < self.next_s or steps % options.every:
            return False
        score = self.mean_return(act)
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        point = {
            "seconds": seconds,
            "steps": steps,
            "return": score,
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
            "compiler_s": children.ru_utime + children.ru_stime,
        }
        print(json.dumps(point), flush=True)
        self.next_s = min(max(GROWTH * seconds, seconds + options.gap), options.seconds)
        self.off_the_clock = time.process_time() - seconds
        return score >= options.mark or seconds >= options.seconds

    def mean_return(self, act):
        """Over the same episodes each time."""
        self.envs = self.envs or [gymnasium.make(self.options.task) for _ in range(self.options.episodes)]
        running = {env: env.reset(seed=EVAL_SEED + index)[0] for index, env in enumerate(self.envs)}
        total = 0.0
        while running:
            actions = act(np.array(list(running.values()), np.float32))
            for env, action in zip(list(running), actions, strict=True):
                running[env], reward, terminated, truncated, _ = env.step(action)
                total += float(reward)
                if terminated or truncated:
                    del running[env]
        return total / len(self.envs)


def train_servoloop(options, judge):
    from servoloop.learn.algorithms import resolve_settings
    from servoloop.learn.training.loop import Training
    from servoloop.robots import find_target

    target = find_target(options.task)
    flags = {"algo": options.algo.lower(), "seed": options.seed, "threads": 1, **options.settings}
    training = Training(target, resolve_settings(target, None, flags))
    while not judge.is_over(training.collector.steps, training.act):
        training.learner.advance()


def train_stable_baselines(options, judge):
    """SBX has the same interface."""
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(lambda: gymnasium.make(options.task), options.envs, seed=options.seed)
    if options.normalise:
        envs = VecNormalize(envs)
    algorithm = getattr(import_module(options.library), options.algo)
    model = algorithm("MlpPolicy", envs, seed=options.seed, **options.settings)

    def act(obs):
        # SBX compiles its policy for each size of batch, so the batch is padded to one size.
        padded = np.resize(obs, (options.episodes, obs.shape[1]))
        normalised = envs.normalize_obs(padded) if options.normalise else padded
        return model.predict(normalised, deterministic=True)[0][: len(obs)]

    model.learn(10**9, lambda *_: not judge.is_over(model.num_timesteps, act))


def train_rltools(options, judge):
    """Its C++ is compiled by another process, which is off the clock."""
    import rltools

    def make_env():
        env = gymnasium.wrappers.RescaleAction(gymnasium.make(options.task), np.float32(-1), np.float32(1))
        env.reset(seed=options.seed)
        return env

    space = gymnasium.make(options.task).action_space
    name = options.task.replace("-", "_")
    settings = {"STEP_LIMIT": RLTOOLS_STEPS, **options.settings}
    module = getattr(rltools, options.algo)(make_env, enable_evaluation=False, interface_name=name, **settings)
    state = module.State(options.seed)

    def act(obs):
        within_one = np.array([state.action(row) for row in obs])
        return space.low + (within_one + 1) / 2 * (space.high - space.low)

    steps = 1
    while not state.step() and not judge.is_over(steps, act):
        steps += 1


LIBRARIES = {
    "servoloop": train_servoloop,
    "stable_baselines3": train_stable_baselines,
    "sbx": train_stable_baselines,
    "rltools": train_rltools,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("algo", choices=["SAC", "PPO"])
    parser.add_argument("task")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, required=True, help="the cap")
    parser.add_argument("--mark", type=float, default=math.inf, help="the return at which it stops")
    parser.add_argument("--episodes", type=int, default=10, help="in each evaluation")
    parser.add_argument("--gap", type=float, default=0.1, help="the fewest seconds between evaluations")
    parser.add_argument("--every", type=int, default=1, help="evaluations fall on multiples of so many steps")
    parser.add_argument("--settings", type=json.loads, default={}, help="the library's arguments, as JSON")
    parser.add_argument("--envs", type=int, default=1, help="for Stable-Baselines3 and SBX")
    parser.add_argument("--normalise", action="store_true", help="for Stable-Baselines3 and SBX")
    options = parser.parse_args()
    LIBRARIES[options.library](options, Judge(options))


if __name__ == "__main__":
    main()
