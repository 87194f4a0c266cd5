"""Checks all that `finetune` was given, before anything is opened or written."""

from dataclasses import dataclass
from pathlib import Path

from servoloop.core.errors import InputError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.target import Target
from servoloop.core.validation import Layer, merge
from servoloop.finetune.goals import TrialGoals
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.settings import FROM_SCRATCH, FinetuneSettings
from servoloop.formats.data.copies import find_data
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.run import RECORD_FILE, Run
from servoloop.formats.task_source import same_source
from servoloop.robots import find_target
from servoloop.system.cores import MOST_THREADS, available_cores
from servoloop.workflows.out_folder import new_folder, resumable
from servoloop.workflows.targets import require_fit


@dataclass(frozen=True)
class FinetuneInputs:
    origin: Run | None
    """The run to start from. None from scratch."""
    resumed: Run | None
    folder: Path
    target: Target
    robot: Robot
    settings: FinetuneSettings
    data: dict[str, Log]
    """The logs of `--data`, by the full path of each one's run."""
    start_policy: Policy | None
    goals: TrialGoals


def check_inputs(
    start: str | Path, layers: list[Layer], given_target: str | Path | None, out: str | Path | None, resume: bool
) -> FinetuneInputs:
    """`start` is a run, or a robot to learn from scratch. `layers` are the user's settings."""
    origin = Run.open(Path(start)) if Path(start, RECORD_FILE).exists() else None
    resumed = resumable(out, "finetune") if resume else None
    if resumed and given_target is not None and not _is_same_robot(find_target(given_target), resumed):
        raise InputError(
            f"a resumed run keeps its own task and robot, and {given_target} differs from them. To change them, start "
            f"anew: finetune {out} --target ..."
        )
    source = resumed or origin
    if source is None:
        _require_robot(find_target(start), str(start))
    keeps_own_target = resume or given_target is None
    target = source.target() if source and keeps_own_target else find_target(given_target or start)
    robot = _require_robot(target, target.name.name)
    if source:
        _require_critics(source)

    is_from_scratch = source is None or not source.record.settings.get("use_model", True)
    earlier: list[Layer] = [
        ("the defaults", FROM_SCRATCH if is_from_scratch else {}),
        (f"{robot.folder / SPEC_FILE}, [finetune]", robot.spec.finetune),
    ]
    if resumed:
        earlier.append((str(resumed.folder), resumed.record.settings))
    settings = merge(FinetuneSettings, earlier + layers)
    data = _find_data(settings, robot, origin, resumed)
    settings = settings.model_copy(update={"data": list(data)})
    has_twin = settings.twin and settings.algo == "sac" and not is_from_scratch
    if robot.task.has_training_reward and not has_twin:
        raise InputError(
            f"{robot.spec.name} can learn only in a twin: its task's `training_reward` reads the simulator, and "
            "`reward` alone would teach it another task. Start from a run of train, with `twin = true` and --algo sac."
        )
    if has_twin and "threads" not in settings.model_fields_set:  # It learns while the robot rests.
        settings = settings.model_copy(update={"threads": min(available_cores(), MOST_THREADS)})
    if resumed and settings.algo != resumed.record.settings["algo"]:
        raise InputError(f"{out} was started with another --algo, and a resumed run cannot change it.")

    if resumed:
        SelectionFile.load(resumed)  # A damaged one is refused now.
    start_policy = _start_policy(resumed, origin, robot)
    return FinetuneInputs(
        origin=origin,
        resumed=resumed,
        folder=resumed.folder if resumed else new_folder(out, "finetune"),
        target=target,
        robot=robot,
        settings=settings,
        data=data,
        start_policy=start_policy,
        goals=TrialGoals(robot.task, settings.seed),
    )


def _require_robot(target: Target, name: str) -> Robot:
    if target.robot is None:
        raise InputError(f'"{name}" is neither a run on a robot, a robot folder nor a bundled robot.')
    return target.robot


def _require_critics(source: Run) -> None:
    """Only runs of `train` and `finetune` hold a checkpoint."""
    if (command := source.record.command) in ("deploy", "record", "import"):
        raise InputError(f"{source.folder} is a run of {command}. Start from a run of train, and give this as --data.")
    if source.record.command == "sweep":
        raise InputError(f"{source.folder} is a sweep. Start from a run in {source.trials}, such as its `best`.")


def _start_policy(resumed: Run | None, origin: Run | None, robot: Robot) -> Policy | None:
    # A run that was killed as it began has no policy of its own yet.
    holder = resumed if resumed and resumed.policy.exists() else origin
    if holder is None:
        return None
    policy = Policy.load(holder.policy)
    require_fit(policy, holder.policy, robot)
    return policy


def _is_same_robot(target: Target, run: Run) -> bool:
    """In all that bears on how it is driven: the robot file, the files that this names, and the task's source."""
    given, stored = target.robot, run.target(quietly=True).robot
    if not (given and stored and given.spec.model_dump() == stored.spec.model_dump()):
        return False
    return _named_files(given) == _named_files(stored) and same_source(given.task, stored.task)


def _named_files(robot: Robot) -> list[bytes]:
    paths = [robot.folder / name for name in (robot.spec.simulation.model, robot.spec.bus.calibration) if name]
    return [path.read_bytes() for path in paths if path.is_file()]


def _find_data(settings: FinetuneSettings, robot: Robot, origin: Run | None, resumed: Run | None) -> dict[str, Log]:
    """A run that has only imitated knows nothing but its demonstrations, so those come along."""
    if settings.algo == "online":
        if settings.data:
            raise InputError("online keeps no replay, so it cannot learn from --data.")
        return {}
    inherited = {}
    if origin and origin.record.settings.get("imitation_only") and not resumed:
        inherited = find_data(origin.record.settings["data"], robot, origin)
    return inherited | find_data(settings.data, robot, resumed)
