"""Supervises a session's helper processes: one that dies stops the robot, and its own reason is what is reported."""

from collections.abc import Callable
from types import TracebackType

from servoloop.core.errors import Interrupted
from servoloop.system.child import Child, ChildFailed
from servoloop.workflows.session.session import Session


def start_helper(session: Session, child: Child, patience_s: float) -> str:
    """Wait until it is ready, and return its greeting. At the end it has `patience_s` to finish its work."""
    close_at_teardown(session, child, lambda: child.close(patience_s))
    session.checks.append(child.check)
    return child.wait_until_ready(session.stop)


def close_at_teardown(session: Session, child: Child, close: Callable[[], None]) -> None:
    """If the child turns out to have failed, that is raised, unless something else has already gone wrong."""

    def finish(_kind: type[BaseException] | None, error: BaseException | None, _trace: TracebackType | None) -> None:
        close()
        # The loop may have seen this child fail before it had said why.
        blames_this_child = isinstance(error, ChildFailed) and error.child_name == child.name
        has_no_other_cause = error is None or isinstance(error, Interrupted) or blames_this_child
        if child.process.returncode and has_no_other_cause and session.progress.in_control:
            raise child.failure()

    session.teardown.push(finish)
