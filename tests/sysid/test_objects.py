"""Twins of an arm that handles a cube. The truth is the emulator's, which takes far finer steps than the twin."""

import math
from dataclasses import replace

import numpy as np
import pytest

from servoloop.core.twin import Twin
from servoloop.robots import find_robot
from servoloop.robots.so101_cube.teacher import Teacher
from servoloop.sim.envs.robot_batch import RobotBatch
from servoloop.sim.model import Model
from servoloop.sysid.findings import findings
from servoloop.sysid.objects.arm import empty_handed, handles_objects, without_objects
from servoloop.sysid.objects.replay import Replayer
from servoloop.sysid.objects.search import fit_objects
from servoloop.sysid.observer.tracks import find_tracks
from tests.support.rigs import Bench

OFFSETS = {"cube_x": -0.012, "cube_y": 0.018, "cube_z": 0.008}
AS_MODELLED = Twin(robot="so101-cube", values={}, priors=[], covariance=[], error_before=1, error_after=1, motion=1)


@pytest.fixture(scope="module")
def lifted():
    """The model, and the steps of one lift by somebody who sees where the cube truly is."""
    robot = find_robot("so101-cube")
    short = robot.spec.episode.model_copy(update={"seconds": 4.0, "hold_s": 0.2})
    robot = replace(robot, spec=robot.spec.model_copy(update={"episode": short}))
    bench, teacher = Bench(robot, bias=OFFSETS, mass={"cube": 3.0}), Teacher()
    h, offsets = bench.loop.ticks.stepper.history, [0] * 6 + list(OFFSETS.values())
    assert bench.episode(lambda _: teacher.act(replace(h, values=h.values - offsets))).success
    return Model.load(robot), bench.steps()


def test_one_lift_tells_how_far_off_the_camera_is_and_the_twin_trains_about_that(lifted):
    model, steps = lifted
    twin = fit_objects(model, steps, AS_MODELLED, lambda: None, threads=1)
    for name, offset in OFFSETS.items():
        assert twin.values[f"offset.{name}"] == pytest.approx(offset, abs=0.007)
    assert abs(twin.values["mass.cube"] - math.log(3)) < 3 * twin.uncertainties()["mass.cube"]
    assert any(line.startswith("cube_z reads") for line in findings(model.robot, twin))

    twin.values["grip.cube"] = math.log(0.2 / 0.7)  # Below the robot file's range.
    params = RobotBatch(replace(model.robot, twin=twin), 64, seed=0).plant.physics.params
    assert np.median(params.geom_friction[:, -1, 0]) == pytest.approx(0.2, abs=0.04)


def test_a_cube_that_was_never_seen_is_left_as_it_is_in_the_model(lifted):
    model, steps = lifted
    while_hidden = steps[steps.ages(model.robot.spec)[:, -1] > 0.2]
    assert len(while_hidden) > 20
    assert fit_objects(model, while_hidden, AS_MODELLED, lambda: None, threads=1) == AS_MODELLED


def test_a_slow_sensor_that_does_not_watch_the_cube_has_no_say_in_where_it_starts(lifted):
    model, steps = lifted
    replayer, (track,) = Replayer(model, lambda: None, threads=1), find_tracks(model.robot.spec, steps)
    usual = replayer.first_readings(track)
    track.is_new[:50, 0] = False
    np.testing.assert_array_equal(replayer.first_readings(track), usual)


def test_the_arm_is_fitted_apart_from_the_cube_and_its_weight(lifted):
    model, steps = lifted
    assert handles_objects(model) and not any(handles_objects(Model.load(find_robot(n))) for n in ("so101", "duck"))
    arm = without_objects(model)
    assert arm.mj.nq == 6
    last_of_lift = np.flatnonzero(steps.column("phase") == "policy")[-10:]
    kept = empty_handed(arm, steps)
    assert len(kept) > 40 and not np.isin(steps.column("step")[last_of_lift], kept.column("step")).any()
