"""`train`: learns in simulation, and leaves the best policy in a run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from servoloop.core.arrays import State
from servoloop.core.env_arguments import merged_env
from servoloop.core.errors import InputError, ServoloopError
from servoloop.core.robot import Robot
from servoloop.core.target import EnvFunction, Target
from servoloop.core.validation import merge, user_layers
from servoloop.formats.data.copies import find_data, full_path, keep_data
from servoloop.formats.data.steps import summarise_data
from servoloop.formats.log import Log
from servoloop.formats.run import Run
from servoloop.learn.algorithms import find_algorithm, resolve_settings
from servoloop.learn.algorithms.sac import SacSettings
from servoloop.learn.parallel.cores import with_default_threads
from servoloop.learn.settings import BUDGETS, Settings
from servoloop.learn.teacher import load_teacher
from servoloop.learn.training.loop import Training
from servoloop.robots import find_target
from servoloop.sim.envs.gym_making import warn_of_running_statistics
from servoloop.system.notices import warn
from servoloop.system.progress import say, showing_progress, stage
from servoloop.system.signals import deferred_signals
from servoloop.workflows.out_folder import new_folder, resumable
from servoloop.workflows.targets import about_twin

FREE_ON_RESUME = (*BUDGETS, "max_steps", "threads", "device", "checkpoint_s")


def run_train(
    name: str | Path | EnvFunction,
    config: str | Path | None,
    flags: dict[str, Any],
    out: str | Path | None,
    resume: bool,
    twin: str | Path | None = None,
    tensorboard: bool = False,
) -> dict[str, Any]:
    target = find_target(name)
    if twin is not None:
        if target.robot is None or resume:
            raise InputError("--twin is for a new run on a robot.")
        target = about_twin(target, Path(twin))
    if tensorboard and not find_spec("tensorboard"):
        raise InputError("--tensorboard needs TensorBoard. Install servoloop with its extra [tensorboard].")
    with ExitStack() as stack:
        stop = stack.enter_context(deferred_signals())
        if resume:
            run = resumable(out, "train", target)
            stack.enter_context(run.locked())
            own_target = replace(run.target(), function=target.function) if target.function else None
            training, _ = Training.load(run, _resumed_settings(run, config, flags), own_target)
            stack.callback(training.close)
            data = _find_data(training.target, training.settings, run)
            run = run.with_settings(training.settings.model_dump())
            if training.progress >= 1:
                spent = f"{training.collector.steps:,} steps and {training.seconds:.0f} s"
                warn(f"the budget is already spent: --steps and --seconds include the run's {spent} so far.")
        else:
            folder = new_folder(out, "train")
            settings = resolve_settings(target, config, flags)
            data = _find_data(target, settings)
            has_own_gamma = any("gamma" in layer for _, layer in user_layers(config, flags))
            training = _new_training(target, settings, data, has_own_gamma)
            stack.callback(training.close)
            run = Run.create(folder, "train", target, training.settings.model_dump())
            stack.enter_context(run.locked())
        keep_data(run, data)
        if tensorboard:
            training.listeners.append(stack.enter_context(_tensorboard(run)))
        try:
            with _progress_bar() as show:
                training.run(run, stop, show)
            stop.check()
            if training.has_levelled_off:
                say("stopped: the return is not rising any more. To train on, add --resume and --steps.")
        except ServoloopError as error:
            error.result = _result(run, training)
            run.keep_result(error.result | {"error": str(error)})
            raise
    result = _result(run, training)
    run.keep_result(result)
    return result


def _find_data(target: Target, settings: Settings, resumed: Run | None = None) -> dict[str, Log]:
    return find_data(settings.data, target.robot, resumed) if target.robot and isinstance(settings, SacSettings) else {}


def _new_training(target: Target, settings: Settings, data: dict[str, Log], has_own_gamma: bool) -> Training:
    robot, simulates = target.robot, True
    if robot and isinstance(settings, SacSettings):
        if data:
            settings = _settings_for_data(robot, settings, data, has_own_gamma)
            simulates = settings.use_model
        elif settings.teacher:
            load_teacher(robot, settings.teacher, 1, settings.seed)  # So that a broken one leaves no run behind.
    if not simulates:
        return Training(target, settings, simulates=False)
    if robot:
        from servoloop.sim.model import require_self_contained  # A Gymnasium id may need no MuJoCo.

        require_self_contained(robot)
    else:
        warn_of_running_statistics(replace(target, env=settings.env))
    return Training(target, with_default_threads(settings, target))


def _settings_for_data(robot: Robot, settings: SacSettings, data: dict[str, Log], has_own_gamma: bool) -> SacSettings:
    """Says what the data holds. Where simulation can teach nothing, the policy only imitates."""
    summary = summarise_data(list(data.values()), robot)
    no_simulation = None
    if not robot.has_model:
        no_simulation = f"{robot.folder / robot.spec.simulation.model} is missing"
    elif summary.only_marks_tell_success and not robot.task.has_training_reward:
        no_simulation = "the task sees none of the successes that were marked, so simulation cannot reward them"
    if "use_model" in settings.model_fields_set:
        no_simulation = None
    use_model = settings.use_model and not no_simulation
    only_imitates = settings.imitation_only or not use_model

    if only_imitates and not summary.imitated_episodes:
        also = f"{no_simulation}, and " if no_simulation else ""
        raise InputError(f"{also}--data has nothing to imitate: no success, and no person's step outside a failure.")
    gamma = settings.gamma if has_own_gamma else max(settings.gamma, summary.least_gamma)
    raised = f". Their reward comes late, so gamma is {gamma:g}" if gamma > settings.gamma else ""
    say(f"data: {summary}{raised}")
    if no_simulation:
        warn(f"{no_simulation}. The policy only imitates, and is not scored. `finetune` goes on from it.")
    chosen = {"data": list(data), "use_model": use_model, "imitation_only": only_imitates, "gamma": gamma}
    return settings.model_copy(update=chosen)


def _resumed_settings(run: Run, config: str | Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """A resumed run may get a new budget, which replaces the old one. What it learns must stay the same."""
    stored, layers = run.record.settings, user_layers(config, flags)
    if any(key in layer for _, layer in layers for key in BUDGETS):
        stored = stored | dict.fromkeys(BUDGETS)
    model = find_algorithm(stored.get("algo"), str(run.folder)).settings
    layers = [(str(run.folder), stored), *layers]
    settings = merge(model, layers).model_dump() | {"env": merged_env(layers)}
    if "data" in settings:  # Given again, they may be spelled otherwise, and need not exist any longer.
        settings["data"] = list(dict.fromkeys(map(full_path, settings["data"])))
    for key, value in merge(model, [(str(run.folder), stored)]).model_dump().items():
        if key not in FREE_ON_RESUME and settings[key] != value:
            raise InputError(f"{run.folder} was started with {key} = {value!r}, and a resumed run cannot change it.")
    return {key: settings[key] for key in FREE_ON_RESUME}


def _result(run: Run, training: Training) -> dict[str, Any]:
    score = training.policies.kept["score"] if training.policies.kept else {}
    last = training.evaluations.last["score"] if training.evaluations.last else {}
    return {
        "steps": training.collector.steps,
        "seconds": round(training.seconds, 2),
        "return_mean": score.get("return_mean"),
        "success_rate": score.get("success_rate"),
        "last_return_mean": last.get("return_mean"),
        "last_success_rate": last.get("success_rate"),
        "policy": str(run.policy) if training.policies.run_holds_kept(run) else None,
        "run": str(run.folder),
    }


@contextmanager
def _progress_bar() -> Iterator[Callable[[Training], None]]:
    """A bar on a terminal, and a line for each evaluation everywhere."""
    shown = None

    def show(training: Training) -> None:
        nonlocal shown
        shown_stage.share, shown_stage.text = training.progress, f"training, {training.collector.steps:,} steps"
        last, kept = training.evaluations.last, training.policies.kept
        if last and last is not shown:
            shown = last
            line = f"{training.seconds:4.0f} s, {shown['steps']:,} steps: {_score_text(shown)}"
            if kept and kept["steps"] != shown["steps"]:
                line += f" (best: {_score_text(kept)})"
            say(line)

    with showing_progress(), stage("training") as shown_stage:
        yield show


def _score_text(evaluation: State) -> str:
    score = evaluation["score"]
    success = "" if score["success_rate"] is None else f", success {score['success_rate']:.0%}"
    decimals = 2 if abs(score["return_mean"]) < 1 else 1
    return f"return {score['return_mean']:.{decimals}f}{success}"


@contextmanager
def _tensorboard(run: Run) -> Iterator[Callable[[dict[str, Any]], None]]:
    from torch.utils.tensorboard import SummaryWriter

    board: Any = SummaryWriter

    def write(line: dict[str, Any]) -> None:
        for name, value in line.items():
            if value is not None and name != "steps":
                writer.add_scalar(name, value, line["steps"])

    with board(run.fixed_folder / "tensorboard", flush_secs=5) as writer:
        yield write
