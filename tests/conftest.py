import shutil
import signal

import pytest
from hypothesis import settings

from servoloop.formats.policy.file import Policy
from servoloop.robots import BUNDLED, find_robot
from tests.support.commands import Commands
from tests.support.rigs import PtyRig

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
# A shell starts its background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def furuta():
    return find_robot("furuta")


@pytest.fixture
def folder(tmp_path):
    """A copy of the furuta robot folder, to edit."""
    return shutil.copytree(BUNDLED["furuta"], tmp_path / "my robot é")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A run of `train furuta` at its defaults."""
    run = tmp_path_factory.mktemp("trained") / "run"
    assert Commands().run("train", "furuta", "--out", run).code == 0
    return run


@pytest.fixture(scope="session")
def policy(trained):
    return Policy.load(trained / "policy.onnx")


@pytest.fixture
def on_macos(monkeypatch):
    monkeypatch.setenv("IMITATE", "macos")


@pytest.fixture
def on_windows(monkeypatch):
    monkeypatch.setenv("IMITATE", "windows")


@pytest.fixture
def cli():
    commands = Commands()
    yield commands
    commands.kill_all()


@pytest.fixture
def rig(furuta):
    with PtyRig(furuta) as serving:
        yield serving
