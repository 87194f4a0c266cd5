"""The commands as a user meets them."""

import csv
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import serial
from PIL import Image

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from tests.support.commands import edit
from tests.support.rigs import PtyRig


def test_export_deploy_over_a_pty_and_read_the_log(cli, trained):
    assert cli.run("export", trained, "--out", "moved.onnx").code == 0
    emulator = cli.start("emulate", "furuta")
    port = emulator.stdout.readline().split('"')[3]
    code, result, _ = cli.run("deploy", "moved.onnx", "--port", port, "--episodes", 1, "--yes")
    assert (code, result["episodes"], result["success_rate"], result["fault"]) == (0, 1, 1.0, None)
    assert Path(result["run"]).parent == Path("runs")
    logged = cli.run("log", result["run"], "--csv", "steps.csv").result
    assert (logged["steps"], logged["episodes"]) == (result["steps"], 1)
    with Path("steps.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert sum(float(row["reward"] or 0) for row in rows) == pytest.approx(result["return_mean"])
    assert [row["phase"] for row in rows].count("policy") == 300 < len(rows)
    emulator.send_signal(signal.SIGINT)
    assert emulator.communicate() == ("", "armed\ndisarmed by the host\nstopped by SIGINT\n")


def test_deploy_imports_no_simulator_and_no_learning_library(cli, rig, trained, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    code, _, stderr = cli.run("deploy", trained / "policy.onnx", "--port", rig.port, "--seconds", 0.3, "--yes")
    imported = [line.rpartition("|")[2].strip() for line in stderr.splitlines()]
    assert code == 0
    assert imported.count("sqlite3") == 2
    assert not {"torch", "mujoco", "gymnasium", "onnx"} & set(imported)


def test_shadow_needs_no_confirmation_and_takes_another_rate(cli, rig, trained):
    arguments = ("deploy", trained / "policy.onnx", "--port", rig.port, "--rate", 100, "--seconds", 0.5)
    assert "own rate of 50 Hz" in cli.refusal(*arguments, "--yes")
    code, result, _ = cli.run(*arguments, "--shadow")
    assert (code, rig.board.events) == (0, [])
    assert 50 <= result["steps"] + result["missed_ticks"] <= 55


@pytest.mark.parametrize(("answer", "code", "events"), [(b"\n", 2, 0), (b"Y\n", 0, 2)])
def test_the_user_is_asked_before_the_first_arming(cli, rig, trained, answer, code, events):
    near, far = os.openpty()
    os.write(near, answer)
    done = cli.run("deploy", trained / "policy.onnx", "--port", rig.port, "--seconds", 0.1, stdin=far)
    assert "clear, and at its start pose?" in done.stderr
    assert (done.code, len(rig.board.events)) == (code, events)


def test_bad_input_arms_nothing_and_leaves_nothing(cli, rig, trained, folder):
    good = trained / "policy.onnx"
    Path("cut.onnx").write_bytes(good.read_bytes()[:5000])
    Path("taken").mkdir()
    edit(folder / "robot.toml", "rate_hz = 50", "rate_hz = 100")
    for arguments, words in [
        (["none.onnx", "--yes"], "No such file"),
        (["cut.onnx", "--yes"], "cut, damaged"),
        ([good, "--yes", "--target", folder], "a rate of 50 Hz, but the target has a rate of 100 Hz"),
        ([good, "--yes", "--target", "Pendulum-v1"], "no robot"),
        ([good, "--yes", "--out", "taken"], "already exists"),
        ([good, "--yes", "--episodes", 0], '"episodes" is 0'),
        ([good, "--yes", "--seconds", "nan"], '"seconds" is nan'),
        ([good, "--yes", "--episode", 2], "Did you mean --episodes?"),
        ([good], "--yes"),
    ]:
        assert words in cli.refusal("deploy", *arguments, "--port", rig.port)
    assert rig.board.frames == []
    assert not Path("runs").exists()


def test_a_missing_busy_silent_or_wrong_port_is_refused(cli, rig, trained, folder):
    def refusal(port):
        return cli.refusal("deploy", trained / "policy.onnx", "--port", port, "--yes", "--out", "out")

    Path("notes.txt").write_text("keep")
    assert "does not exist" in refusal("ttyNone")
    assert "not a serial port" in refusal("notes.txt")
    assert 'Did you mean "worn"' in refusal("emulator:wron")
    with serial.Serial(rig.port, exclusive=True):
        assert "busy" in refusal(rig.port)
    rig.line.cut = True
    assert "silent" in refusal(rig.port)
    edit(folder / "robot.toml", 'name = "furuta"', 'name = "cartpole"')
    with PtyRig(Robot.load(folder)) as other:
        assert "wrong board" in refusal(other.port)
    with PtyRig(Robot.load(trained / "robot"), link={"first_counts": {"pendulum": 300}}) as askew:
        assert "from its zero" in refusal(askew.port)
    assert rig.board.events == other.board.events == askew.board.events == []
    assert not Path("out").exists()
    assert Path("notes.txt").read_text() == "keep"


def test_no_command_overwrites_a_file(trained):
    Path("taken").write_text("mine")
    for call in (
        lambda: workflows.train("furuta", out="taken"),
        lambda: workflows.export(trained, out="taken"),
        lambda: workflows.evaluate(trained / "policy.onnx", gif="taken"),
        lambda: workflows.finetune(trained, port="emulator", out="taken"),
        lambda: workflows.demo(out="taken"),
    ):
        with pytest.raises(InputError, match="already exists"):
            call()
    assert Path("taken").read_text() == "mine"


def test_a_folder_robot_is_found_from_its_run_or_from_target(folder):
    workflows.train(folder, steps=32, out="run")
    shutil.copy("run/policy.onnx", "moved.onnx")
    with pytest.raises(InputError, match="--target"):
        workflows.evaluate("moved.onnx")
    assert workflows.evaluate("moved.onnx", target=folder, episodes=2) == workflows.evaluate(
        "run/policy.onnx", episodes=2
    )


def test_eval_films_an_episode(trained):
    workflows.evaluate(trained / "policy.onnx", episodes=1, gif="film.gif")
    with Image.open("film.gif") as film:
        hanging = film.convert("RGB").tobytes()
        film.seek(film.n_frames - 1)
        assert film.convert("RGB").tobytes() != hanging


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "servoloop", "--help"], capture_output=True, text=True
    )
    assert "finetune" in done.stdout
    assert "numpy" not in done.stderr
