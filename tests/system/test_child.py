"""Helper processes end with their parent, whatever that has forked."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT, has_ended, wait_for

HELPER = """
import time
from pathlib import Path
from servoloop.system.child import run_child

def work(parent, slow):
    time.sleep(float(slow))
    parent.ready()
    heard = []
    while (lines := parent.listen(None)) is not None:
        heard += lines
    Path("heard").write_bytes(b" ".join(heard))

run_child(work)
"""
PARENT = """
import os, sys, time
from servoloop.system.child import Child
from servoloop.system.signals import StopRequest

child = Child("helper", "helper", sys.argv[2])
if sys.argv[2] == "0":
    child.wait_until_ready(StopRequest())
child.send("one")
if (forked := os.fork()) == 0:
    time.sleep(100)
if os.fork() == 0:
    child.close(0.0)
    os._exit(0)
os.wait()
child.send("two")
print(child.process.pid, forked, flush=True)
child.close(100.0) if sys.argv[1] == "closes" else time.sleep(100)
"""


@pytest.mark.parametrize("ending", ["closes", "is killed"])
@pytest.mark.parametrize("starts_in_s", [0, 100])
def test_a_helper_ends_with_its_parent_though_a_fork_holds_its_pipes(ending, starts_in_s):
    Path("helper.py").write_text(HELPER)
    command, environment = [sys.executable, "-c", PARENT, ending, str(starts_in_s)], {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as parent:
        helper, forked = map(int, parent.stdout.readline().split())
        try:
            if ending == "is killed":
                parent.kill()
            wait_for(lambda: has_ended(helper), within_s=10)
        finally:
            os.kill(forked, signal.SIGKILL)
            parent.kill()
    assert [path.read_text() for path in Path().glob("heard")] == ([] if starts_in_s else ["one two"])
