"""Which failure a session reports when one of its helper processes has died."""

import pytest

from servoloop.core.errors import Fault
from servoloop.system.child import Child, ChildFailed
from servoloop.workflows.session.outcome import SessionProgress
from servoloop.workflows.session.session import open_session
from servoloop.workflows.session.supervision import start_helper

HELPER = """
from servoloop.system.child import run_child

def work(parent):
    parent.ready()
    parent.listen(None)
    raise OSError("the disk is full")

run_child(work)
"""


@pytest.mark.parametrize(
    ("seen", "reported"),
    [
        (ChildFailed("no more rows are taken", "recorder"), "the recorder died: OSError: the disk is full"),
        (ChildFailed("the learner died: the recorder is slow", "learner"), "the learner died: the recorder is slow"),
        (Fault('"recorder_arm" struck its stop'), '"recorder_arm" struck its stop'),
    ],
)
def test_a_helpers_own_reason_replaces_only_a_failure_that_is_about_it(furuta, tmp_path, monkeypatch, seen, reported):
    (tmp_path / "failing_helper.py").write_text(HELPER)
    monkeypatch.syspath_prepend(tmp_path)

    def fail_while_in_control():
        with open_session(furuta, SessionProgress.timing) as session:
            start_helper(session, Child("recorder", "failing_helper"), 30.0)
            session.progress.in_control = True
            raise seen

    with pytest.raises(Fault) as caught:
        fail_while_in_control()
    assert caught.value.result["fault"] == reported
