"""Damaged files, folders that cannot be written and closed streams end in a result, or in one clear error."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from servoloop import workflows
from servoloop.core.errors import Fault, InputError
from servoloop.formats.log_writer import LogWriter
from servoloop.formats.run import Run
from servoloop.learn.training.checkpoint import load_checkpoint, save_checkpoint
from servoloop.workflows.sweeping.standings import Standings
from tests.support.commands import ROOT
from tests.support.released import VALUES, stored

NOBODY = 65534
DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "all NULs": lambda data: bytes(len(data)),
    "NULs at the end": lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
    "not text": lambda data: b"\xff\xfe\n",
    "a list": lambda data: b"[1]\n",
}
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def spoil(path, damage):
    path.write_bytes(damage(path.read_bytes()))


@pytest.fixture
def no_films(monkeypatch):
    """They take a process each, and read none of the files that are tested here."""
    monkeypatch.setattr("servoloop.report.page._run_section", lambda run, room: {"name": str(run.folder)})


@each_damage
@pytest.mark.parametrize("name", ["result.json", "metrics.jsonl"])
def test_a_report_does_without_a_damaged_result_or_metrics(name, damage, no_films):
    spoil(stored("train-ppo") / name, damage)
    workflows.report("train-ppo", out="report.html")
    assert "train-ppo" in Path("report.html").read_text()


def test_a_report_does_without_figures_of_the_wrong_kind(no_films):
    (stored("train-ppo") / "result.json").write_text('{"steps": "many", "ranking": [1]}')
    workflows.report("train-ppo", out="report.html")
    assert "many" not in Path("report.html").read_text()


def test_training_resumes_with_the_metrics_that_a_power_cut_spared(capsys):
    metrics = stored("train-ppo") / "metrics.jsonl"
    line = json.loads(metrics.read_text().splitlines()[0])
    first, second, third = (json.dumps(line | {"steps": steps}).encode() + b"\n" for steps in (10, 20, 30))
    metrics.write_bytes(first + second[:40] + bytes(300) + third + b"{}\n" + second[:40] + b"\n" + bytes(50))
    steps = workflows.train("CartPole-v1", steps=500, out="train-ppo", resume=True)["steps"]
    assert [json.loads(text)["steps"] for text in metrics.read_text().splitlines()] == [10, 30, steps]
    assert capsys.readouterr().err.count("metrics.jsonl has damaged lines") == 1


@each_damage
@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run.json", workflows.log),
        ("log.sqlite", workflows.log),
        ("log.sqlite", workflows.identify),
        ("log.sqlite", lambda run: workflows.report(run, out="report.html")),
        ("twin.json", workflows.identify),
        ("checkpoint.safetensors", lambda run: workflows.export(run, out="exported.onnx")),
        ("policy.onnx", lambda run: workflows.evaluate(run / "policy.onnx")),
    ],
)
def test_a_damaged_file_that_is_needed_is_refused_by_name(name, command, damage):
    run = stored("finetune")
    save_checkpoint(run / "checkpoint.safetensors", load_checkpoint(run / "checkpoint.safetensors"))
    spoil(run / name, damage)
    with pytest.raises(InputError, match=name):
        command(run)


@each_damage
def test_recording_does_not_go_on_into_a_damaged_log(damage):
    spoil(log := stored("finetune/log.sqlite"), damage)
    with pytest.raises(InputError, match=r"log\.sqlite"):
        LogWriter(log, VALUES["logs"]["finetune"]["csv_header"][1:])


@pytest.mark.parametrize("command", [workflows.log, workflows.identify])
def test_one_lost_sector_of_a_log_is_noticed(command):
    spoil(stored("finetune") / "log.sqlite", lambda data: data[:21504] + bytes(512) + data[22016:])
    with pytest.raises(InputError, match=r"log\.sqlite"):
        command("finetune")


def test_a_twin_that_lacks_a_part_is_refused():
    twin = json.loads(stored("finetune/twin.json").read_text())
    Path("twin.json").write_text(json.dumps(twin | {"covariance": twin["covariance"][1:]}))
    with pytest.raises(InputError, match=r"twin\.json is not a twin"):
        workflows.train("furuta", twin="twin.json", steps=1)


def test_zeros_in_place_of_weights_are_noticed():
    path = Path("checkpoint.safetensors")
    save_checkpoint(path, {"weights": np.ones((30, 30)), "count": np.array(3), "none": np.zeros((0, 2))})
    assert load_checkpoint(path)["count"] == 3
    spoil(path, DAMAGE["NULs at the end"])
    with pytest.raises(InputError, match="checksum"):
        load_checkpoint(path)


@pytest.mark.parametrize("text", ["", '{"000-seed0": [{"ste', "\0\0", "[1]", '{"000-seed0": [{}]}', '{"a": 1}'])
def test_damaged_standings_are_refused(text):
    Path("standings.json").write_text(text)
    with pytest.raises(InputError, match=r"standings\.json is cut or damaged"):
        Standings(None, Path("standings.json"))


@contextmanager
def read_only(*names):
    """In a folder with copies of stored files, where nothing can be written. Root would, so it steps down."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        for name in names:
            shutil.copytree(name, Path(folder, name))
        patch.chdir(folder)
        for path in (Path(), *Path().rglob("*")):
            path.chmod(0o555)
        was = os.geteuid()
        os.seteuid(was or NOBODY)
        try:
            yield
        finally:
            os.seteuid(was)


def test_a_read_only_folder_is_refused_before_any_work_and_can_be_read():
    # The commands import their modules late, and the user that `read_only` turns into may not be able to read those.
    from servoloop.workflows.records import identify, report  # noqa: F401
    from servoloop.workflows.robot import calibrate, deploy  # noqa: F401
    from servoloop.workflows.simulation import export, init, train  # noqa: F401

    workflows.log(stored("finetune"))
    with read_only("finetune", stored("train-sac")):
        for command in (
            lambda: workflows.init("robot", like="furuta"),
            lambda: workflows.train("furuta", steps=1),
            lambda: workflows.train("furuta", steps=1, out="run"),
            lambda: workflows.train("furuta", steps=500, out="train-sac", resume=True),
            lambda: workflows.deploy("train-sac/policy.onnx", port="emulator"),
            lambda: workflows.export("train-sac", out="policy.onnx"),
            lambda: workflows.report("finetune", out="report.html"),
            lambda: workflows.log("finetune", csv="steps.csv"),
            lambda: workflows.identify("finetune"),
            lambda: workflows.calibrate("furuta", port="emulator"),
        ):
            with pytest.raises(InputError, match=r"cannot write into the folder .*: Permission denied"):
                command()
        assert workflows.log("finetune")["steps"] == VALUES["logs"]["finetune"]["steps"]


def test_a_killed_run_is_read_from_a_read_only_folder(capsys):
    run = Run.open(stored("deploy-furuta"))
    writer = LogWriter(run.log, VALUES["logs"]["deploy-furuta"]["csv_header"][1:])
    writer.append([])
    shutil.copytree(run.folder, "whole")
    shutil.copytree(run.folder, "bare", ignore=shutil.ignore_patterns("*-wal", "*-shm"))
    workflows.log("whole")
    with read_only("whole", "bare"):
        for name in ("whole", "bare"):
            assert workflows.log(name)["steps"] == VALUES["logs"]["deploy-furuta"]["steps"]
            assert ("may be missing" in capsys.readouterr().err) == (name == "bare")


@contextmanager
def disk_full_after(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "command",
    [
        lambda: workflows.init("new/robot", like="so101"),
        lambda: workflows.init("empty", like="so101"),
        lambda: workflows.init("robot", model=ROOT / "examples/balancer.xml"),
        lambda: workflows.export("finetune", out="policy.onnx"),
        lambda: workflows.report("finetune", out="report.html"),
        lambda: workflows.log("finetune", csv="steps.csv"),
        lambda: workflows.train("so101", steps=1, out="run"),
    ],
)
def test_a_full_disk_is_left_with_nothing(command, no_films):
    stored("finetune")
    Path("empty").mkdir()
    before = set(Path().rglob("*"))
    with pytest.raises((InputError, Fault), match=r"^cannot .*File too large"), disk_full_after(1500):
        command()
    assert set(Path().rglob("*")) == before


def test_the_longest_name_can_be_written_and_a_longer_one_is_refused():
    workflows.log(stored("finetune"), csv="a" * 255)
    workflows.init("b" * 255, like="furuta")
    with pytest.raises(InputError, match="too long"):
        workflows.log("finetune", csv="a" * 256)


def in_a_shell(line, **options):
    command = ["sh", "-c", f'exec "$0" -m servoloop {line}', sys.executable]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, text=True, **options)


@pytest.mark.parametrize("streams", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_closed_stream_stops_no_work(streams):
    stored("finetune")
    with Path("finetune/robot/task.py").open("a") as task:
        task.write("print('loading', flush=True)\n")
    done = in_a_shell(f"deploy finetune/policy.onnx --port emulator --shadow --seconds 0.1 --out run {streams}")
    assert (done.returncode, set(done.stderr.split()) - {"loading"}) == (0, set())
    assert workflows.log("run")["steps"] > 0


def test_a_pipe_whose_reader_has_gone_stops_no_work():
    reading, writing = os.pipe()
    os.close(reading)
    Path("often.toml").write_text("eval_every = 1")  # So that there is progress to print.
    done = in_a_shell("train CartPole-v1 --steps 1 --config often.toml --out run", stdout=writing, stderr=writing)
    os.close(writing)
    assert (done.returncode, Path("run/result.json").exists()) == (0, True)


def test_a_result_that_found_no_room_is_an_error():
    done = in_a_shell(f"log {stored('finetune')} --json >/dev/full")
    assert done.returncode == 3
    assert done.stderr == "error: cannot write the result to standard output: No space left on device.\n"
