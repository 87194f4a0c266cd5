"""`finetune` and `deploy --learn`: the loop runs here, or through `--via`, and the learner in a process beside it."""

import math
from dataclasses import dataclass
from typing import Any

from servoloop.controller.driver import Driver, LocalDriver
from servoloop.controller.leading.corrector import Corrector
from servoloop.finetune.learner_client import LearnerClient
from servoloop.finetune.messages import HAS_TWIN
from servoloop.finetune.schedule import Schedule
from servoloop.finetune.selection_file import SelectionFile
from servoloop.finetune.selector import PolicySelector
from servoloop.finetune.summary import summarise_selection
from servoloop.formats.data.copies import keep_data
from servoloop.formats.episodes import summarise_unaided
from servoloop.formats.log import Log
from servoloop.formats.policy.file import Policy
from servoloop.formats.policy.relabel import relabelled
from servoloop.formats.run import Run
from servoloop.system.child import Child
from servoloop.system.files import write_atomically
from servoloop.workflows.robot.finetune_inputs import FinetuneInputs
from servoloop.workflows.session.control import take_control, take_remote_control
from servoloop.workflows.session.leader import check_leader_options, connect_with_leader, open_desk
from servoloop.workflows.session.mirror import open_mirror
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.port import Connection, confirm
from servoloop.workflows.session.recording import RunRecorder, record_into
from servoloop.workflows.session.session import open_session
from servoloop.workflows.session.supervision import start_helper

SAVE_S = 30.0
"""The time that the learner has to save its checkpoint at the end."""
UNRECORDED_S = 0.2
"""On resuming, the most that a killed run was armed for after its last recorded tick."""


def run_finetune(
    inputs: FinetuneInputs,
    connection: Connection,
    episodes: float | None = None,
    seconds: float = math.inf,
    goal: list[float] | None = None,
    view: bool = False,
) -> dict[str, Any]:
    """With `episodes`, the robot works for that many, or for `seconds`, instead of stopping at a proven policy."""
    robot, settings, via = inputs.robot, inputs.settings, connection.via
    tally = _FinetuneTally(reports_outcome=episodes is None)
    check_leader_options(robot, connection)
    confirm(connection.port, connection.yes, is_local=via is None)
    with open_session(robot, tally.result) as session:
        port, leader = connect_with_leader(session, connection) if via is None else (None, None)
        run = inputs.resumed or Run.create(inputs.folder, "finetune", inputs.target, settings.model_dump())
        recorder = record_into(session, run, is_new=inputs.resumed is None)
        if view:
            open_mirror(session, recorder)
        keep_data(run, inputs.data)
        if inputs.start_policy and not run.policy.exists():
            write_atomically(run.policy, relabelled(inputs.start_policy, inputs.target.name).data)
        learner = _learner_process(inputs, recorder)
        has_twin = start_helper(session, learner, SAVE_S) == HAS_TWIN

        # A resumed run goes on from what its log holds.
        log = Log(run.log)
        least_trials = inputs.goals.least_trials(settings.trials)
        selector = PolicySelector(Policy.load(run.policy), least_trials, SelectionFile.load(run).episodes(log))
        ticks_by_episode = log.armed_ticks()
        rows_before = log.count()
        if ticks_by_episode:
            tally.armed_before_s = sum(ticks_by_episode.values()) * robot.spec.period_s + UNRECORDED_S

        driver: Driver
        if port:
            person = Corrector(robot, open_desk(session, leader, recorder)) if leader else None
            driver = LocalDriver(take_control(session, port, recorder, person=person), robot.spec.period_s)
        else:
            assert via is not None
            driver = take_remote_control(session, recorder, via, inputs.target, connection.port, connection.calibration)

        def recorded_rows() -> int:
            return rows_before + int(session.progress.timing()["steps"])

        client = LearnerClient(learner, driver, session.clock, has_twin, recorded_rows)
        schedule = Schedule(driver, robot, run, selector, inputs.goals, settings, client, session.status.say)
        schedule.armed_s = tally.armed_before_s
        schedule.episodes_begun = max(ticks_by_episode, default=0)
        schedule.held_goal = goal
        tally.schedule = schedule
        run.with_settings(settings.model_dump())
        schedule.restore()
        if episodes is None:
            schedule.improve()
        else:
            schedule.work(episodes, seconds)
    return session.result()


def _learner_process(inputs: FinetuneInputs, recorder: RunRecorder) -> Child:
    origin = inputs.origin.folder if inputs.origin else ""
    arguments = (origin, recorder.run.folder, str(recorder.lock), inputs.settings.model_dump_json())
    return Child("learner", "servoloop.finetune.learner_process", *arguments, shares=(recorder.lock,))


@dataclass
class _FinetuneTally:
    """What the result is made from, wherever the session ends."""

    reports_outcome: bool
    """`deploy --learn` is asked for episodes, and not for a proven policy."""
    armed_before_s: float = 0.0
    schedule: Schedule | None = None

    def result(self, progress: SessionProgress) -> dict[str, Any]:
        schedule, run = self.schedule, progress.run
        timing = progress.timing()
        armed_s = self.armed_before_s + timing.pop("armed_seconds")
        selection = summarise_selection(schedule.selector if schedule else None)
        if not self.reports_outcome:
            del selection["outcome"]
        return {
            "robot_seconds": round(armed_s, 2),
            **selection,
            "findings": schedule.findings if schedule else [],
            "drift": schedule.drifts if schedule else [],
            "policy": str(run.policy) if run and run.policy.exists() else None,
            **summarise_unaided(schedule.played if schedule else []),
            **timing,
            "fault": None,
        }
