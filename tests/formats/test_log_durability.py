"""Committed steps survive a copy, a move, a reader and a power cut."""

import itertools
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from servoloop.controller.recorder import Recorder
from servoloop.core.errors import Fault
from servoloop.formats.log import Log
from servoloop.formats.log_writer import LogWriter
from servoloop.formats.run import Run
from servoloop.robots import find_target
from servoloop.sim.model import Model
from servoloop.system.files import replacing, write_atomically
from servoloop.system.signals import StopRequest
from tests.support.commands import wait_for

ROWS = [[1.5]] * 400


class OneCell:
    def cells(self):
        return [1.5]


@pytest.fixture
def run():
    return Run.create(Path("run"), "deploy", find_target("furuta"), {})


@pytest.fixture
def eager(monkeypatch):
    """Each append stands for all that is recorded between two checkpoints."""
    monkeypatch.setattr("servoloop.formats.log_writer.CHECKPOINT_EVERY_S", 0)


def rows_in(path):
    """As any other program would count them."""
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM steps").fetchone()[0]


def copy(source, name):
    """In another process: closing a file would drop the locks that SQLite holds on it in this one."""
    subprocess.run(["cp", source, name], check=True)
    return Path(name)


def test_a_live_log_copied_without_its_wal_has_its_steps_and_says_what_may_lack(run, capsys):
    recorder = Recorder(run.log, ["a"])
    try:
        recorder.child.wait_until_ready(StopRequest())
        for _ in range(300):
            recorder.record(OneCell())
        wait_for(lambda: Log(run.log).count() == 300)
        assert capsys.readouterr().err == ""
        names = (f"copy-{number}.sqlite" for number in itertools.count())
        alone = wait_for(lambda: Log(path := copy(run.log, next(names))).count() == 300 and path, within_s=5)
        assert "without copy-0.sqlite-wal" in capsys.readouterr().err
        assert Log(alone).count() == 300
        assert "newest steps may be missing" in capsys.readouterr().err
    finally:
        recorder.close()
    assert (Log(run.log).count(), capsys.readouterr().err) == (300, "")
    assert [path.name for path in run.folder.glob("log*")] == ["log.sqlite"]


def test_a_slow_copy_of_the_log_and_then_its_wal_is_whole(run, eager):
    writer = LogWriter(run.log, ["a"])
    writer.append(ROWS)
    copy(run.log, "copy.sqlite")
    for _ in range(20):
        writer.append(ROWS)
    copy(f"{run.log}-wal", "copy.sqlite-wal")
    assert rows_in("copy.sqlite") == 21 * len(ROWS)


def test_the_wal_stays_small(run, eager, monkeypatch):
    monkeypatch.setattr("servoloop.formats.log_writer.WAL_PAGES", 20)
    writer = LogWriter(run.log, ["a"])
    for _ in range(60):
        writer.append(ROWS)
    assert Path(f"{run.log}-wal").stat().st_size < 40 * 4096


def test_a_reader_that_never_lets_go_holds_nothing_up(run, eager):
    writer = LogWriter(run.log, ["a"])
    writer.append(ROWS)
    with closing(sqlite3.connect(run.log)) as reader:
        unfinished = reader.execute("SELECT * FROM steps")
        for _ in range(20):
            writer.append(ROWS)
        writer.close()
        assert len(unfinished.fetchall()) == len(ROWS)
    assert rows_in(run.log) == 21 * len(ROWS)


def test_sqlite_is_told_to_sync_every_commit(run):
    full = 2
    assert LogWriter(run.log, ["a"])._database.execute("PRAGMA synchronous").fetchone() == (full,)


def test_a_rename_is_synced_after_what_was_renamed(monkeypatch):
    synced, fsync = [], os.fsync

    def spy(descriptor):
        synced.append((os.fstat(descriptor).st_ino, sorted(path.name for path in Path().glob("[!.]*"))))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    write_atomically(Path("file"), b"data")
    assert synced == [(Path("file").stat().st_ino, []), (Path().stat().st_ino, ["file"])]
    Run.create(Path("run"), "deploy", find_target("furuta"), {})
    assert synced[-1] == (Path().stat().st_ino, ["file", "run"])
    before_the_rename = {inode for inode, names in synced if names == ["file"]}
    assert {path.stat().st_ino for path in (Path("run"), *Path("run").rglob("*"))} <= before_the_rename


def test_a_run_that_is_moved_keeps_all_its_files_and_spares_the_one_that_took_its_name(run):
    writer, reader, robot = LogWriter(run.log, ["a"]), Log(run.log), run.target().robot
    writer.append(ROWS)
    Path("archive").mkdir()
    with replacing(run.checkpoint) as partial:
        Path("run").rename("archive/first")
        partial.write_bytes(b"checkpoint")
    other = Run.create(Path("run"), "deploy", find_target("so101"), {})
    other_writer = LogWriter(other.log, ["a"])
    other_writer.append(ROWS[:7])
    writer.append(ROWS)
    assert reader.count() == 2 * len(ROWS)
    assert Model.load(robot).mj.nu == 1
    named_before = run.policy
    Path("archive").rename("old")
    write_atomically(named_before, b"policy")
    writer.close()
    run.keep_result({"steps": 1})
    assert run.folder == Path("old/first").resolve()
    files = {path.name for path in run.folder.iterdir()}
    assert files == {"run.json", "robot", "log.sqlite", "checkpoint.safetensors", "policy.onnx", "result.json"}
    assert (rows_in(run.log), Log(other.log).count(), other.result()) == (2 * len(ROWS), 7, {})


def test_a_run_that_is_moved_as_its_recorder_starts_is_recorded(run):
    recorder = Recorder(run.log, ["a"])
    Path("run").rename("moved")
    recorder.child.wait_until_ready(StopRequest())
    recorder.record(OneCell())
    recorder.close()
    assert rows_in("moved/log.sqlite") == 1


def test_a_run_that_is_deleted_is_a_fault_and_not_a_silent_loss(run):
    writer = LogWriter(run.log, ["a"])
    shutil.rmtree("run")
    Path("run").mkdir()
    with pytest.raises(Fault, match="deleted, or moved to another disk"):
        writer.append(ROWS)
    run.keep_result({})
    assert list(Path("run").iterdir()) == []
