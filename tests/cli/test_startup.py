"""What is slow to import is loaded only by those who use it. benchmarks/startup.py has the times."""

import subprocess
import sys

from tests.support.commands import child_environment

PROGRAM = """
import sys
from servoloop.cli import main
try:
    sys.exit(main(sys.argv[1:]))
finally:
    open("modules", "w").write(" ".join(sys.modules))
"""
UNUSED = {"onnx", "ml_dtypes", "mujoco", "matplotlib", "jinja2", "PIL", "serial", "sympy", "torch._dynamo", "ray"}


def loaded_by(tmp_path, *arguments):
    subprocess.run([sys.executable, "-c", PROGRAM, *arguments], env=child_environment(), check=True)
    return set((tmp_path / "modules").read_text().split())


def test_help_loads_no_library(tmp_path):
    assert not loaded_by(tmp_path, "--help") & {"torch", "numpy", "pydantic", *UNUSED}


def test_a_whole_run_on_pendulum_loads_nothing_that_it_has_no_use_for(tmp_path):
    (tmp_path / "brief.toml").write_text("warmup_steps = 32\neval_episodes = 1\n")
    loaded = loaded_by(tmp_path, "train", "Pendulum-v1", "--steps", "96", "--config", "brief.toml")
    assert "torch" in loaded and not loaded & UNUSED
