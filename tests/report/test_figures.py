"""What the page's figures hold, and what they leave out."""

import math
import re
from pathlib import Path

import pytest

from servoloop import workflows
from servoloop.formats.recording import Recording
from servoloop.report import curves
from servoloop.report.traces import group_traces, recorded_traces
from servoloop.robots import find_robot
from tests.support.released import stored


@pytest.fixture
def as_figures(monkeypatch):
    monkeypatch.setattr(curves, "png", lambda figure: figure)


def points(figure):
    return {each.get_title().strip(): each.lines[0].get_xydata().tolist() for each in figure.axes}


def test_each_reward_term_and_any_other_metric_gets_a_panel_unless_it_has_no_value(as_figures):
    first = {"steps": 0, "seconds": 1.0, "return_mean": 1.0, "success_rate": None, "unknown": None, "label": "text"}
    second = {"steps": 9, "reward.upright": 0.5, "explained_variance": -40.0, "gradient_variance": 2.0, "new": math.nan}
    groups = {"one": [[first, second, {"steps": 10, "new": 3}]], "older": [[first]]}
    assert points(curves.reward_terms(groups)) == {"upright": [[9, 0.5]]}
    metrics = curves.learner_metrics(groups)
    assert points(metrics) == {"explained_variance": [[9, -40]], "gradient_variance": [[9, 2]], "new": [[10, 3]]}
    explained, gradient, _ = metrics.axes
    assert explained.get_ylim()[0] > -1.1 and gradient.get_yscale() == "log"
    assert [each.get_ylabel() for each in curves.learning_curves(groups).axes] == ["return"]
    assert curves.reward_terms({"older": [[first]]}) is curves.learner_metrics({"older": [[first]]}) is None


def grouped(name, unrecorded=()):
    robot = find_robot(name)
    spec = robot.spec
    columns = [f"value.{each}" for each in spec.sensor_names] + [f"applied.{each}" for each in spec.actuator_names]
    recording = Recording(columns, [[None if each in unrecorded else 0.0 for each in columns]])
    groups = group_traces(robot, recorded_traces(spec, recording))
    return {heading: [each.name for each in traces] for heading, traces in groups.items()}


def test_a_many_jointed_robots_traces_are_grouped_by_limb_and_a_small_ones_are_not():
    leg = ["hip_yaw", "hip_roll", "hip_pitch", "knee", "ankle"]
    assert grouped("duck", unrecorded=["value.up_x", "value.up_y", "value.up_z"]) == {
        "From left_hip_yaw to left_ankle": [f"left_{each}" for each in leg],
        "From neck_pitch to head_roll": ["neck_pitch", "head_pitch", "head_yaw", "head_roll"],
        "From right_hip_yaw to right_ankle": [f"right_{each}" for each in leg],
        "Other sensors": ["gyro"],
    }
    assert grouped("furuta") == {"": ["arm", "pendulum", "motor: command"]}


def test_a_page_has_no_empty_column_and_no_heading_over_nothing(monkeypatch):
    monkeypatch.setattr("servoloop.report.page.film_policy", lambda *arguments: None)
    page = Path(workflows.report(stored("train-ppo"), out="report.html")["report"]).read_text()
    assert "Episodes" not in re.findall(r"<th>(\w+)", page) and "–" not in page
    assert re.findall(r"<h2>(.*?)</h2>", page) == ["Learning in simulation"]
