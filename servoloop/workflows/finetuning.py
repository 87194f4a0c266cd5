"""`finetune`: runs the loop here and the learner in a process beside it."""

from pathlib import Path
from typing import Any

from servoloop.controller.child import Child
from servoloop.controller.coach import ProcessCoach
from servoloop.controller.contest import Contest
from servoloop.controller.finetune_settings import FinetuneSettings
from servoloop.controller.log import Log
from servoloop.controller.policy import Policy
from servoloop.controller.practice import Practice
from servoloop.core.errors import InputError
from servoloop.core.files import write_atomically
from servoloop.core.robot import SPEC_FILE
from servoloop.core.run import Run, new_folder, resumable
from servoloop.core.validation import merge, user_layers
from servoloop.workflows.session import Session, confirm, session

SAVE_S = 30.0
UNRECORDED_S = 0.2
"""On resuming, the most that a killed run was armed for after its last recorded tick."""


def run_finetune(
    origin: Path,
    port: str,
    config: str | Path | None,
    flags: dict[str, Any],
    yes: bool,
    out: str | Path | None,
    resume: bool,
    calibration: str | Path | None = None,
) -> dict[str, Any]:
    source = resumable(out, "finetune") if resume else Run.open(origin)
    stored = [(str(source.folder), source.record.settings)] if resume else []
    target = source.target()
    if (robot := target.robot) is None:
        raise InputError(f'{source.folder} trained on "{target.name.name}", which is no robot.')
    if source.record.command == "deploy":
        raise InputError(f"{source.folder} is a run of deploy. Fine-tuning starts from a run of train or finetune.")
    own = (f"{robot.folder / SPEC_FILE}, [finetune]", robot.spec.finetune)
    settings = merge(FinetuneSettings, [own, *stored, *user_layers(config, flags)])
    if resume and settings.algo != source.record.settings["algo"]:
        raise InputError(f"{source.folder} was started with another --algo, and a resumed run cannot change it.")
    contest = Contest(Policy.load(source.policy), settings.trials, Log(source.log).episodes() if resume else ())
    contest.best.require(robot.meaning())
    first_version = contest.episodes[0].version if contest.episodes else contest.best.manifest.version
    folder = source.folder if resume else new_folder(out, "finetune")
    confirm(port, yes)

    def result(opened: Session) -> dict[str, Any]:
        figures: dict[str, Any] = {"robot_seconds": round(opened.loop.armed_s, 2) if opened.loop else 0.0}
        for when, standing in (("before", contest.standing(first_version)), ("after", contest.leading)):
            figures[f"return_{when}"] = standing.mean if standing.returns else None
            figures[f"success_{when}"] = standing.rank()[0] if standing.returns else None
        changed = contest.best.manifest.version != first_version
        figures["chance_of_gain"] = contest.leading.chance_above(contest.standing(first_version)) if changed else None
        best = {"trials": len(contest.leading.returns), "policy": str(opened.run.policy) if opened.run else None}
        return figures | best | opened.timing() | {"fault": None}

    with session(robot, result) as opened:
        opened.connect(port, calibration)
        run = source if resume else Run.create(folder, "finetune", target, settings.model_dump())
        opened.record_into(run, is_new=not resume)
        run = run.with_settings(settings.model_dump())
        write_atomically(run.policy, contest.best.data)
        run.candidate.unlink(missing_ok=True)
        # A run that was killed before its learner first saved has nothing of its own to resume from.
        start = run.folder if run.checkpoint.exists() else origin
        learner = Child("learner", "servoloop.learn.adaptation_process", start, run.folder)
        has_twin = bool(opened.start(learner, SAVE_S))
        past = Log(run.log).armed_ticks()
        loop = opened.take_control()
        loop.episodes_begun = max(past, default=0)
        loop.armed_s = sum(past.values()) * robot.spec.period_s + UNRECORDED_S * bool(past)
        coach = ProcessCoach(learner, loop, opened.clock, has_twin)
        Practice(loop, robot, run, contest, settings, coach, opened.status.say).play()
    return result(opened)
