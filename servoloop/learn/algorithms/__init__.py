"""The algorithms, one to a file, and the resolving of a run's settings for one of them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from servoloop.core.errors import InputError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.target import Target
from servoloop.core.validation import Layer, merge, suggest, user_layers
from servoloop.learn.algorithms.a2c import A2c, A2cSettings
from servoloop.learn.algorithms.a3c import A3c, A3cSettings
from servoloop.learn.algorithms.online import Online, OnlineSettings
from servoloop.learn.algorithms.ppo import Ppo, PpoSettings
from servoloop.learn.algorithms.qprop import QProp, QPropSettings
from servoloop.learn.algorithms.reinforce import Reinforce, ReinforceSettings
from servoloop.learn.algorithms.replay_ac import ReplayAc, ReplayAcSettings
from servoloop.learn.algorithms.sac import Sac, SacSettings
from servoloop.learn.algorithms.sac_with_data import SacWithData
from servoloop.learn.collector import Collector
from servoloop.learn.horizon import default_max_gamma
from servoloop.learn.learner import Learner
from servoloop.learn.settings import BUDGETS, GYMNASIUM_EVAL_STEPS, Settings
from servoloop.sim.evaluation import make_batch


class Algorithm(NamedTuple):
    settings: type[Settings]
    learner: Callable[[Any, Collector], Learner]


ALGORITHMS = {
    "sac": Algorithm(SacSettings, Sac),
    "ppo": Algorithm(PpoSettings, Ppo),
    "reinforce": Algorithm(ReinforceSettings, Reinforce),
    "a2c": Algorithm(A2cSettings, A2c),
    "a3c": Algorithm(A3cSettings, A3c),
    "online": Algorithm(OnlineSettings, Online),
    "replay-ac": Algorithm(ReplayAcSettings, ReplayAc),
    "qprop": Algorithm(QPropSettings, QProp),
}


def make_learner(settings: Settings, collector: Collector) -> Learner:
    if isinstance(settings, SacSettings) and (settings.data or settings.teacher):
        return SacWithData(settings, collector)
    return ALGORITHMS[settings.algo].learner(settings, collector)


def find_algorithm(name: object, source: str) -> Algorithm:
    key = str(name).strip().lower()
    if key not in ALGORITHMS:
        raise InputError(f'{source}: unknown algorithm "{name}". {suggest(key, ALGORITHMS)}')
    return ALGORITHMS[key]


def resolve_settings(target: Target, config: str | Path | None, flags: Mapping[str, Any]) -> Settings:
    """Defaults, then the robot file's `[train]` and `[train.ALGO]`, then the config file, then flags."""
    return settings_from(target, user_layers(config, flags))


def settings_from(target: Target, users: list[Layer]) -> Settings:
    """`users` are the user's own layers of settings, each with the name of its source. Later ones win."""
    target = target.with_env(users)
    gym_signature = None if target.robot else make_batch(target, 1, 0).signature
    discrete = bool(gym_signature and gym_signature.choices)
    general: list[Layer] = [("the defaults", {"algo": "ppo" if discrete else "sac"})]
    by_algorithm: dict[str, Layer] = {}
    if target.robot:
        train_layer, by_algorithm = _robot_layers(target.robot)
        general.append(train_layer)
    elif not any("eval_episodes" in layer for _, layer in users):
        general.append(("the defaults", {"eval_steps": GYMNASIUM_EVAL_STEPS}))

    source, name = next((source, layer["algo"]) for source, layer in reversed(general + users) if "algo" in layer)
    algorithm = find_algorithm(name, source)
    if discrete and algorithm.learner is Sac:
        raise InputError(f"{target.name.name} has an unsupported action space for sac: it is discrete. Use ppo.")
    _refuse_keys_of_other_algorithms(users, name, algorithm)

    defaults: Layer = (
        "the defaults",
        algorithm.settings.for_robots if target.robot else algorithm.settings.for_gymnasium,
    )
    specific = [layer for key, layer in by_algorithm.items() if find_algorithm(key, source) is algorithm]
    inherited = [defaults, *general, *specific]
    if any(key in layer for _, layer in users for key in (*BUDGETS, "max_steps")):
        # The user's budget replaces the robot's: `--seconds 600` must not end early at the robot's `steps`.
        inherited.append(("the defaults", dict.fromkeys(BUDGETS)))
    # A robot's own discount, or the user's, holds for the whole run.
    if gym_signature and algorithm.learner is Sac and not any("gamma" in layer for _, layer in users):
        max_gamma = default_max_gamma(SacSettings.model_fields["gamma"].default, gym_signature.rate_hz)
        inherited.append(("the defaults", {"max_gamma": max_gamma}))
    settings = merge(algorithm.settings, [*inherited, *users, ("the settings", {"env": target.env})])
    _refuse_unused_keys(users, settings)
    if isinstance(settings, SacSettings) and (settings.data or settings.teacher) and not target.robot:
        raise InputError(f'--data and a teacher are for robots, and "{target.name.name}" is no robot.')
    return settings


def _robot_layers(robot: Robot) -> tuple[Layer, dict[str, Layer]]:
    """The robot file's `[train]`, and each `[train.ALGO]`. All of those are checked, whichever is used."""
    path = robot.folder / SPEC_FILE
    source = f"{path}, [train]"
    general = {}
    by_algorithm: dict[str, Layer] = {}
    for key, value in robot.spec.train.items():
        if isinstance(value, dict):
            by_algorithm[key] = (f"{path}, [train.{key}]", value)
            merge(find_algorithm(key, source).settings, [(source, {"algo": key}), by_algorithm[key]])
        else:
            general[key] = value
    return (source, general), by_algorithm


def _refuse_keys_of_other_algorithms(users: list[Layer], name: str, algorithm: Algorithm) -> None:
    for source, layer in users:
        for key in layer.keys() - algorithm.settings.model_fields.keys():
            if takers := [other for other, each in ALGORITHMS.items() if key in each.settings.model_fields]:
                raise InputError(f'{source}: "{key}" does not apply to {name}, only to {", ".join(takers)}.')


def _refuse_unused_keys(users: list[Layer], settings: Settings) -> None:
    reasons = settings.unused()
    for source, layer in users:
        for key in layer:
            if key in reasons:
                raise InputError(f'{source}: "{key}" would have no effect, because {reasons[key]}. Remove it.')
