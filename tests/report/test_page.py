import re
from html.parser import HTMLParser
from pathlib import Path

import minari
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from servoloop import workflows
from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.formats.log import Log
from servoloop.formats.transitions import find_transitions
from servoloop.hardware.link.frames import Kind
from servoloop.sysid.prediction import replay_recording
from tests.support.commands import edit
from tests.support.rigs import Bench
from tests.support.runs import recorded

NAME = "<script>$x^$"


def test_the_page_is_offline_holds_every_part_and_keeps_names_as_text(folder, trained, policy):
    edit(folder / "robot.toml", 'name = "motor"', f'name = "{NAME}"')
    edit(folder / "model.xml", 'name="motor"', f'name="{NAME.replace("<", "&lt;")}"')
    (folder / "task.py").write_text((folder / "task.py").read_text().replace('"motor"', f'"{NAME}"'))
    bench = Bench(Robot.load(folder))
    bench.episode(policy.act)
    recorded(bench, NAME)
    page, tags = Path(workflows.report(trained, NAME, out="report.html")["report"]).read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert [attributes["src"][:14] for tag, attributes in tags if tag == "img"].count("data:image/gif") == 1
    assert [attributes["src"][:11] for _, attributes in tags if "src" in attributes] == ["data:image/"] * 6
    assert "script" not in dict(tags)
    changed = sum(row.phase == "policy" and abs(row.proposed[0] - row.applied[0]) > 1e-4 for row in bench.rows)
    assert re.search(rf"&lt;script&gt;\S* that the Guard changed<td>{changed}\b", page)


def test_a_shadow_run_has_a_page(furuta, policy):
    bench = Bench(furuta)
    bench.loop.shadow(policy.act, 0.5)
    page = Path(workflows.report(recorded(bench, "shadow").folder, out="report.html")["report"]).read_text()
    assert page.count("data:image/png") == 2


def test_the_simulators_replay_follows_a_healthy_robot_and_not_a_worn_one(furuta, policy):
    misses = []
    for bench in (Bench(furuta), Bench(furuta, payload_kg={"tip": 0.012}, delay_ms=20.0)):
        bench.episode(policy.act)
        steps = bench.steps()
        replayed = replay_recording(furuta, steps)
        real = np.interp(replayed.times, steps.column("time_s").astype(float), steps.column("value.arm").astype(float))
        misses.append(np.nanmedian(np.abs(replayed.values["arm"] - real)))
    assert misses[0] < min(0.015, misses[1] / 2)


def test_minari_reads_back_the_episodes_with_a_gap_as_a_cut(furuta, policy, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    bench = Bench(furuta)
    bench.board.ignore = lambda frame: (frame.kind, bench.loop.ticks.ticker.tick) == (Kind.READ, 100)
    bench.episode(policy.act)
    recorded(bench, "run")
    workflows.log("run", minari="furuta/first-v0")
    episodes, found = (
        list(minari.load_dataset("furuta/first-v0").iterate_episodes()),
        find_transitions(bench.steps(), furuta),
    )
    assert [bool(each.truncations[-1]) for each in episodes] == [True, True]
    np.testing.assert_array_equal(np.concatenate([each.observations[1:] for each in episodes]), found.next_obs)
    np.testing.assert_allclose(np.concatenate([each.actions for each in episodes]), found.proposed)
    np.testing.assert_allclose(np.concatenate([each.rewards for each in episodes]), found.reward)
    with pytest.raises(InputError, match="already exists"):
        workflows.log("run", minari="furuta/first-v0")


def test_a_log_read_in_parts_loses_no_transition(furuta, policy, monkeypatch):
    monkeypatch.setattr("servoloop.formats.log.PART_ROWS", 37)
    bench = Bench(furuta)
    bench.episode(policy.act)
    rows = np.concatenate([part.row for part in Log(recorded(bench, "run").log).transitions(furuta)])
    np.testing.assert_array_equal(rows, find_transitions(bench.steps(), furuta).row)


def test_tensorboard_reads_the_metrics():
    result = workflows.train("Pendulum-v1", steps=32, tensorboard=True, out="run")
    (event,) = EventAccumulator("run/tensorboard").Reload().Scalars("return_mean")
    assert (event.step, event.value) == (32, pytest.approx(result["return_mean"]))


def test_robustness_finds_where_success_ends(trained):
    result = workflows.evaluate(trained / "policy.onnx", robustness=True, episodes=4)
    assert result["robustness"]["motor"]["1"]["success_rate"] == 1
    assert result["robustness"]["delay_ms"]["60"]["success_rate"] == 0
    assert result["margins"]["delay_ms"][0] == 0 <= result["margins"]["delay_ms"][1] < 60
    for table in result["robustness"].values():
        assert len({each["return_mean"] for each in table.values()}) == len(table)
