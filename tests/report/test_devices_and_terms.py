import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from servoloop.formats.log import Log
from servoloop.formats.transitions import recorded_terms
from servoloop.report import plots
from servoloop.report.queries import device_rows, guard_events, servo_rows
from servoloop.robots import find_robot
from tests.support.released import stored
from tests.support.rigs import Bench
from tests.support.runs import recorded


def test_the_report_has_each_devices_ages_each_servos_extremes_and_the_offsets_that_were_limited(monkeypatch):
    monkeypatch.setattr("servoloop.emulator.rig.STEP_S", 0.004)
    duck = find_robot("duck")
    bench, knee = Bench(duck), duck.spec.actuator_names.index("left_knee")
    read = bench.plant.read

    def with_health():
        health = np.full((1, 14, 4), np.nan)
        health[0, knee] = -0.25, 1.5, 7.0 + len(bench.rows) % 2, 41
        return replace(read(), health=health)

    bench.plant.read = with_health
    beyond_its_range = 0.3 * np.eye(14)[[knee]] + 0.01
    bench.episode(lambda obs: beyond_its_range, watch=lambda row, obs: setattr(bench.loop, "leaving", True))
    log = Log(recorded(bench, "run").log)

    (bus, imu), (servo,) = device_rows(log, duck.spec), servo_rows(log, duck.spec)
    assert (bus["most_age_ms"], imu["kind"], len(imu["sensors"])) == (0, "python", 6)
    assert 0 < imu["mean_age_ms"] <= imu["most_age_ms"] < 30
    assert list(servo.values()) == ["left_knee", 0.25, 0.25, 1.5, 7.0, 8.0, 41]
    changed = {
        re.search(r"for (\w+)", event)[1] for event, n in guard_events(log, duck.spec).items() if n and "Guard" in event
    }
    assert changed == {"left_knee"}
    assert plots.servo_health(duck, log.steps()).startswith("data:image/png")

    logged = [row.reward for row in bench.rows if row.reward is not None]
    _, terms = recorded_terms(log.steps(), duck)
    assert len(terms) > 1 and sum(terms.values()).tolist() == pytest.approx(logged)
    assert plots.episode_terms(duck, log.steps()).startswith("data:image/png")


def test_a_released_log_has_no_health_to_report():
    run, so101 = stored("deploy-so101"), find_robot("so101")
    log = Log(Path(run, "log.sqlite"))
    assert servo_rows(log, so101.spec) == [] and plots.servo_health(so101, log.steps()) is None
    assert plots.episode_terms(so101, log.steps()) is None
