"""`finetune` and `deploy --learn`: the loop runs here, or through `--via`, and the learner in a process beside it."""

import math
from pathlib import Path
from typing import Any

from servoloop.controller.driver import Driver, LocalDriver
from servoloop.core.errors import InputError
from servoloop.core.robot import SPEC_FILE, Robot
from servoloop.core.target import Target
from servoloop.core.validation import Layer, merge
from servoloop.finetune.goals import TrialGoals
from servoloop.finetune.learner_client import LearnerClient
from servoloop.finetune.schedule import Schedule
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.selector import PolicySelector
from servoloop.finetune.settings import FROM_SCRATCH, FinetuneSettings
from servoloop.finetune.summary import summarise_selection
from servoloop.formats.episodes import summarise
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.policy.relabel import relabelled
from servoloop.formats.run import RECORD_FILE, Run, new_folder, resumable
from servoloop.formats.task_source import same_source
from servoloop.robots import find_target
from servoloop.system.child import Child
from servoloop.system.files import write_atomically
from servoloop.workflows.policy_check import require_fit
from servoloop.workflows.session.session import Connection, Session, confirm, session

SAVE_S = 30.0
UNRECORDED_S = 0.2
"""On resuming, the most that a killed run was armed for after its last recorded tick."""


class Finetuning:
    """Checks all of its input as it is made, and touches nothing until it is `run`."""

    def __init__(
        self, origin: str | Path, layers: list[Layer], given: str | Path | None, out: str | Path | None, resume: bool
    ) -> None:
        self._origin = Run.open(Path(origin)) if Path(origin, RECORD_FILE).exists() else None
        self._resumed = resumable(out, "finetune") if resume else None
        if self._resumed and given is not None and not _is_same_robot(find_target(given), self._resumed):
            raise InputError(
                f"a resumed run keeps its own task and robot, and {given} differs from them. To change them, start "
                f"anew: finetune {out} --target ..."
            )
        if not (self._origin or self._resumed or find_target(origin).robot):
            raise InputError(f'"{origin}" is neither a run on a robot, a robot folder nor a bundled robot.')
        source = self._resumed or self._origin
        self._target = source.target() if source and (resume or given is None) else find_target(given or origin)
        if self._target.robot is None:
            raise InputError(
                f'"{self._target.name.name}" is neither a run on a robot, a robot folder nor a bundled robot.'
            )
        if source and source.record.command == "deploy":
            raise InputError(f"{source.folder} is a run of deploy. Start from a run of train, and give this as --data.")
        if source and source.record.command == "sweep":
            raise InputError(f"{source.folder} is a sweep. Start from a run in {source.trials}, such as its `best`.")
        self._robot = robot = self._target.robot
        earlier: list[Layer] = [("the defaults", {} if source else FROM_SCRATCH)]
        earlier.append((f"{robot.folder / SPEC_FILE}, [finetune]", robot.spec.finetune))
        earlier += [(str(self._resumed.folder), self._resumed.record.settings)] if self._resumed else []
        self._settings = _with_checked_data(merge(FinetuneSettings, earlier + layers), robot)
        if self._resumed and self._settings.algo != self._resumed.record.settings["algo"]:
            raise InputError(f"{out} was started with another --algo, and a resumed run cannot change it.")
        # A run that was killed as it began has no policy of its own yet.
        holder = next((run for run in (self._resumed, self._origin) if run and run.policy.exists()), self._origin)
        self._start = Policy.load(holder.policy) if holder else None
        if holder and self._start:
            require_fit(self._start, holder.policy, robot)
        self._folder = self._resumed.folder if self._resumed else new_folder(out, "finetune")
        self._goals = TrialGoals(robot.task, self._settings.seed)
        self._first_episode = SelectionFile.load(self._resumed).first_episode if self._resumed else 1
        self._schedule: Schedule | None = None
        self._armed_before_s = 0.0
        self._is_at_work = False

    def run(self, connection: Connection, episodes: float | None = None, seconds: float = math.inf) -> dict[str, Any]:
        """With `episodes`, the robot works for that many, or for `seconds`, instead of stopping at a proof."""
        self._is_at_work = episodes is not None
        confirm(connection.port, connection.yes, here=connection.via is None)
        with session(self._robot, self._result) as opened:
            if connection.via is None:
                opened.connect(connection.port, connection.calibration)
            run = self._resumed or Run.create(self._folder, "finetune", self._target, self._settings.model_dump())
            opened.record_into(run, is_new=not self._resumed)
            if self._start and not run.policy.exists():
                write_atomically(run.policy, relabelled(self._start, self._target.name).data)
            arguments = (
                self._origin.folder if self._origin else "",
                str(opened.lock),
                self._settings.model_dump_json(),
            )
            learner = Child("learner", "servoloop.finetune.learner_process", *arguments, shares=(opened.lock,))
            has_twin = bool(opened.start(learner, SAVE_S))
            schedule = self._prepare(opened, run, learner, has_twin, connection)
            run.with_settings(self._settings.model_dump())
            schedule.take_up()
            schedule.improve() if episodes is None else schedule.work(episodes, seconds)
        return self._result(opened)

    def _prepare(self, opened: Session, run: Run, learner: Child, has_twin: bool, connection: Connection) -> Schedule:
        log, spec = Log(run.log), self._robot.spec
        trials = self._goals.least_trials(self._settings.trials)
        selector = PolicySelector(Policy.load(run.policy), trials, log.episodes(self._first_episode))
        ticks, rows_before = log.armed_ticks(), log.count()
        self._armed_before_s = sum(ticks.values()) * spec.period_s + UNRECORDED_S * bool(ticks)
        driver: Driver
        if connection.via is None:
            driver = LocalDriver(opened.take_control(), spec.period_s)
        else:
            driver = opened.reach(connection.via, self._target, connection.port, connection.calibration)
        client = LearnerClient(learner, driver, opened.clock, has_twin, lambda: rows_before + opened.timing()["steps"])
        self._schedule = Schedule(
            driver, self._robot, run, selector, self._goals, self._settings, client, opened.status.say
        )
        self._schedule.armed_s, self._schedule.begun = self._armed_before_s, max(ticks, default=0)
        return self._schedule

    def _result(self, opened: Session) -> dict[str, Any]:
        timing, schedule = opened.timing(), self._schedule
        result: dict[str, Any] = {"robot_seconds": round(self._armed_before_s + timing.pop("armed_seconds"), 2)}
        result |= summarise_selection(schedule.selector if schedule else None)
        result["drift"] = schedule.drifts if schedule else []
        if self._is_at_work:  # It was asked for episodes, and not for a proof.
            del result["outcome"]
        policy = str(opened.run.policy) if opened.run and opened.run.policy.exists() else None
        return result | {"policy": policy} | summarise(schedule.played if schedule else []) | timing | {"fault": None}


def _is_same_robot(target: Target, run: Run) -> bool:
    """In all that bears on how it is driven: the robot file, the files that this names, and the task's source."""
    given, kept = target.robot, run.target(quietly=True).robot
    if not (given and kept and given.spec.model_dump() == kept.spec.model_dump()):
        return False
    named = [name for name in (given.spec.simulation.model, given.spec.bus.calibration) if name]
    ours, theirs = (
        [path.read_bytes() for name in named if (path := each.folder / name).is_file()] for each in (given, kept)
    )
    return ours == theirs and same_source(given.task, kept.task)


def _with_checked_data(settings: FinetuneSettings, robot: Robot) -> FinetuneSettings:
    """Logs hold raw readings, so those of any task will do, if they are from a robot that is wired the same."""
    for folder in settings.data:
        run = Run.open(Path(folder))
        Log(run.log).require_sound()
        recorded: Target = run.target(quietly=True)
        theirs, ours = recorded.robot and recorded.robot.signature(), robot.signature()
        if not theirs or (theirs.wiring, theirs.rate_hz, theirs.high) != (ours.wiring, ours.rate_hz, ours.high):
            raise InputError(
                f"--data {folder} was recorded with other sensors, actuators or rate than {robot.spec.name}'s."
            )
        if recorded.robot and list(recorded.robot.task.goals) != list(robot.task.goals):
            raise InputError(f"--data {folder} was recorded with other goals than {robot.task.path} has.")
    if settings.data and settings.algo == "online":
        raise InputError("online keeps no replay, so it cannot learn from --data.")
    return settings.model_copy(update={"data": [str(Path(folder).resolve()) for folder in settings.data]})
