"""A servo robot whose signs and zeros nobody has confirmed is not armed, by any route."""

import sys
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.robots import find_robot
from servoloop.workflows.embedding import running
from servoloop.workflows.real_env import RealRobotEnv
from tests.support.arms import arm_folder, calibration_file
from tests.support.commands import ROOT, edit
from tests.support.released import FIRST
from tests.support.rigs import PtyRig

POLICY = FIRST / "so101.onnx"
VIA = f"""env PYTHONPATH={ROOT} sh -c 'exec {sys.executable} -m "$@"' sh"""
ROUTES = {
    "deploy": lambda arm, **options: workflows.deploy(POLICY, target=arm, seconds=0.1, **options),
    "finetune": lambda arm, **options: workflows.finetune(arm, robot_seconds=2, **options),
    "via": lambda arm, **options: workflows.finetune(arm, robot_seconds=2, via=VIA, **options),
    "running": lambda arm, **options: running(POLICY, target=arm, goal=(0.25, 0, 0.1), **options).__enter__(),
    "environment": lambda arm, **options: RealRobotEnv(arm, **options).reset(),
}


@pytest.mark.parametrize("route", ROUTES)
def test_it_is_refused_before_anything_is_written(tmp_path, route):
    arm = arm_folder(tmp_path / "arm", "dynamixel" if route == "environment" else "feetech")
    with PtyRig(find_robot(arm)) as rig, pytest.raises(InputError, match=r"calibrate`.* --calibration"):
        ROUTES[route](arm, port=rig.port, yes=True, out="out")
    assert (rig.board.writes(), Path("out").exists()) == ([], False)


def test_it_can_be_examined_and_shadowed_and_the_robot_file_may_name_its_calibration(tmp_path):
    arm = arm_folder(tmp_path / "arm", "feetech")
    with PtyRig(find_robot(arm)) as rig:
        assert "not armed until" in " ".join(workflows.doctor(arm, port=rig.port)["notes"])
        assert ROUTES["deploy"](arm, port=rig.port, shadow=True)["steps"] > 0
        assert rig.board.writes() == []
        calibration_file(arm / "build.json", find_robot(arm))
        edit(arm / "robot.toml", "[bus]", '[bus]\ncalibration = "build.json"')
        ROUTES["deploy"](arm, port=rig.port, yes=True)
        assert rig.board.events == ["torque on"]
