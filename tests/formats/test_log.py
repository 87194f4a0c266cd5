import csv
import sqlite3
from pathlib import Path

import pytest

from servoloop.core.errors import Fault, InputError
from servoloop.formats.log import Log
from servoloop.formats.log_row import columns
from servoloop.formats.log_writer import LogWriter
from servoloop.system.files import replacing, write_atomically
from tests.support.rigs import Bench


def test_episodes_and_csv_match_what_the_loop_did(furuta, policy):
    bench = Bench(furuta)
    played = [bench.episode(policy.act), bench.episode(policy.act, act_within_s=2)]
    writer = LogWriter(Path("log?#.sqlite"), columns(furuta))
    writer.append([row.cells() for row in bench.rows])
    writer.close()
    log = Log(Path("log?#.sqlite"))
    (episode,) = log.episodes()
    assert (episode.total_reward, episode.success) == (pytest.approx(played[0].total_reward), True)
    assert sum(log.armed_ticks().values()) * 0.02 == pytest.approx(bench.loop.ticks.armed_s, abs=0.05)
    log.write_csv(Path("log.csv"))
    with Path("log.csv").open() as file:
        assert [float(row["value.pendulum"]) for row in csv.DictReader(file)] == [row.value[1] for row in bench.rows]


def test_a_reader_sees_whole_transactions_only():
    class ReadsMeanwhile:
        """A cell that counts the log's rows at the moment when it is inserted."""

        def __conform__(self, _protocol):
            counts.append(Log(Path("log.sqlite")).count())
            return 1

    writer, counts = LogWriter(Path("log.sqlite"), ["a"]), []
    for _ in range(3):
        writer.append([[ReadsMeanwhile()]] * 2)
    assert counts == [0, 0, 2, 2, 4, 4]


def test_a_failed_write_leaves_the_old_file_whole():
    path = Path("policy.onnx")
    write_atomically(path, b"old")
    with pytest.raises(Fault, match="No space"), replacing(path) as partial:
        partial.write_bytes(b"ne")
        assert path.read_bytes() == b"old"
        raise OSError(28, "No space left on device")
    assert [each.read_bytes() for each in Path().iterdir()] == [b"old"]


def test_names_stay_text_in_sql():
    name = 'value.x"); DROP TABLE steps; --'
    LogWriter(Path("log.sqlite"), [name]).append([[1.5]])
    assert Log(Path("log.sqlite")).steps().column(name).tolist() == [1.5]


def test_another_database_is_refused():
    sqlite3.connect("other.sqlite").execute("CREATE TABLE steps (a)").connection.close()
    with pytest.raises(InputError, match="not a servoloop log"):
        Log(Path("other.sqlite")).count()
