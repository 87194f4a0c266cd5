"""Records a session's steps into a run, which stays locked until the session ends."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from servoloop.controller.recorder import Recorder
from servoloop.core.errors import InputError
from servoloop.formats.log_row import LogRow, columns
from servoloop.formats.run import Run
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.session import Session
from servoloop.workflows.session.supervision import close_at_teardown


@dataclass(frozen=True)
class RunRecorder:
    """A locked run whose recorder process is ready for rows."""

    run: Run
    lock: int
    """The descriptor that holds the run's lock, for a helper process that writes into the run too."""
    process: Recorder
    listeners: list[Callable[[LogRow], None]] = field(default_factory=list)
    """Each gets every row, within its tick, so none may wait."""

    def record(self, row: LogRow) -> None:
        self.process.record(row)
        for listener in self.listeners:
            listener(row)


def record_into(session: Session, run: Run, is_new: bool) -> RunRecorder:
    lock = session.teardown.enter_context(run.locked())
    session.progress.run = run
    if is_new:
        session.teardown.enter_context(_removed_on_bad_input(run, session.progress))
    process = Recorder(run.log, columns(session.robot))
    close_at_teardown(session, process.child, process.close)
    process.child.wait_until_ready(session.stop)
    return RunRecorder(run, lock, process)


@contextmanager
def _removed_on_bad_input(run: Run, progress: SessionProgress) -> Iterator[None]:
    """A new run goes again if bad input turns up before the loop starts, so that its name stays free."""
    try:
        yield
    except InputError:
        if not progress.in_control:
            shutil.rmtree(run.folder)
            progress.run = None
        raise
