"""Carries a run's actor over into the algorithm that fine-tunes it, and fits that algorithm's critic in simulation."""

from typing import Any

from servoloop.core.target import Target
from servoloop.learn.algorithms import resolve_settings
from servoloop.learn.algorithms.online import Online
from servoloop.learn.off_policy import OffPolicy
from servoloop.learn.saved import restore_module
from servoloop.learn.training.loop import Training

ACTOR_SHAPE = {"actor_widths", "layers", "spread"}
SIMULATED_STEPS = 20_000
Q_UPDATES = 1_500
V_STEPS = 6_000


def for_one_robot(target: Target) -> dict[str, bool]:
    """Changes to a run's settings. One real robot's two sides are not alike, and its steps have no privileged inputs.

    Nor do they have a `training_reward`. Critics that learn from one see only the twin's steps, and keep their inputs.
    """
    assert target.robot, "only robots are fine-tuned"
    return {"mirror": False} | ({} if target.robot.task.has_training_reward else {"privileged": False})


def convert(source: Training, algo: str, machine: dict[str, Any]) -> Training:
    """The actor comes out just as it went in. `machine` holds the threads and the device."""
    source.close()
    defaults = resolve_settings(source.target, None, {"algo": algo, **machine})
    kept = source.settings.model_dump(include={*ACTOR_SHAPE, "gamma", "seed"})
    training = Training(source.target, defaults.model_copy(update=kept | for_one_robot(source.target)))
    learner = training.learner
    restore_module(learner.actor, source.learner.actor.state_dict())
    if isinstance(learner, OffPolicy):
        while training.collector.steps < SIMULATED_STEPS:
            learner.collect(measure_rewards=True)
        for _ in range(Q_UPDATES):
            learner.update(learner.q.sample(learner.n_step, learner.horizon.gamma), actor_too=False)
    elif isinstance(learner, Online):
        for _ in range(V_STEPS):
            learner.play(actor_too=False)
    return training
