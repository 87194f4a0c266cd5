"""The install takes torch's CPU build, and gets by without its index. The real pip runs, on indexes made here."""

import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.commands import ROOT

VERSION = (ROOT / "constraints.txt").read_text().strip().removeprefix("torch==")
PIP = f"""#!/bin/sh
case "$*" in *" -e "*) ls "$PIP_TARGET" >"$PIP_TARGET.before-servoloop";; *) exec {sys.executable} -m pip "$@";; esac
"""
"""It installs torch for real. Asked for servoloop, it only notes what is there by then."""


def index_with(name, *versions):
    folder = Path(name, "torch").resolve()
    folder.mkdir(parents=True)
    for version in versions:
        with zipfile.ZipFile(folder / f"torch-{version}-py3-none-any.whl", "w") as wheel:
            info = f"torch-{version}.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    (folder / "index.html").write_text("".join(f'<a href="{each.name}"></a>' for each in folder.iterdir()))
    return folder.parent.as_uri()


def make(torch_index, target):
    """Returns what had been installed when servoloop's turn came, and what was printed."""
    pip = Path("venv/bin/pip").resolve()
    pip.parent.mkdir(parents=True)
    pip.write_text(PIP)
    pip.chmod(0o755)
    environment = {
        "PATH": os.environ["PATH"],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_INDEX_URL": index_with("pypi", VERSION, "99.0"),
        "PIP_TARGET": str(Path("installed").resolve()),
    }
    venv = pip.parents[1]
    command = ["make", "-C", ROOT, f"VENV={venv}", f"TORCH_INDEX={torch_index}", venv / target]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return Path("installed.before-servoloop").read_text().split(), done.stderr


@pytest.mark.parametrize("target", [".plain", ".dev"])
def test_make_takes_the_cpu_build(target):
    installed, _ = make(index_with("cpu", f"{VERSION}+cpu", "99.0+cpu"), target)
    assert installed == [f"torch-{VERSION}+cpu.dist-info"]


def test_an_index_that_cannot_be_reached_costs_one_retry():
    with socket.socket() as deaf:  # It holds a port, and refuses every connection.
        deaf.bind(("127.0.0.1", 0))
        installed, printed = make(f"http://127.0.0.1:{deaf.getsockname()[1]}", ".plain")
    assert installed == [f"torch-{VERSION}.dist-info"]
    assert printed.count("Retrying") == 1


def test_the_manual_installs_torch_as_make_does():
    planned = subprocess.run(["make", "-nBC", ROOT, "demo"], capture_output=True, text=True, check=True).stdout
    (command,) = [line.removeprefix(".venv/bin/").replace(" -q", "") for line in planned.splitlines() if "--ex" in line]
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    assert {line for page in pages for line in page.read_text().splitlines() if "--extra-index" in line} == {command}
