"""What a film or a window shows of a robot. Nothing is rendered."""

import re

import mujoco
import numpy as np
import pytest

from servoloop.robots import find_robot
from servoloop.sim.model import Model
from servoloop.sim.view.looks import choose_view, make_visible, shown_model
from servoloop.sim.view.poser import Poser


@pytest.mark.parametrize("up", [(0, 0, 1), (0.6, 0, 0.8), (0, -1, 0)])
def test_a_recorded_walker_touches_the_floor_and_leans_as_its_imu_read(up):
    duck = find_robot("duck")
    model, poses = Model.load(duck), {each.name: each.pose for each in duck.spec.actuators}
    values = dict.fromkeys(duck.spec.sensor_names, 0.0) | poses | dict(zip(("up_x", "up_y", "up_z"), up, strict=True))
    data = mujoco.MjData(model.mj)
    reading = np.array([values[name] for name in duck.spec.sensor_names])
    data.qpos[:] = Poser(model).pose(reading, np.array(list(poses.values())))
    mujoco.mj_forward(model.mj, data)
    assert data.sensor("up").data == pytest.approx(up, abs=1e-9)
    gaps = [mujoco.mj_geomDistance(model.mj, data, 0, shape, 1, None) for shape in range(1, model.mj.ngeom)]
    assert min(gaps) == pytest.approx(0, abs=1e-6)


def test_a_tracked_cube_is_where_the_camera_saw_it_and_an_unseen_one_where_it_starts():
    arm = find_robot("so101-cube")
    model, commands = Model.load(arm), np.zeros(len(arm.spec.actuators))
    seen = {"cube_x": 0.3, "cube_y": -0.1, "cube_z": 0.08}
    data = mujoco.MjData(model.mj)
    data.qpos[:] = Poser(model).pose(np.array([seen.get(name, 0.2) for name in arm.spec.sensor_names]), commands)
    assert data.joint("cube").qpos[:3] == pytest.approx(list(seen.values()))
    assert data.joint(arm.spec.sensor_names[0]).qpos == 0.2
    assert Poser(model).pose(np.full(len(arm.spec.sensors), np.nan), commands) == pytest.approx(model.middle_start())

    poser = Poser(model)
    for age_s, faded, opacity in ((3.0, {"cube": 3.0}, 0.25), (0.1, {}, 1.0)):
        assert poser.fade_unseen(np.full(len(arm.spec.sensors), age_s)) == faded
        assert model.mj.geom("cube").rgba[3] == opacity


LEG = '<body><joint/><geom size="0.1"/></body>'
FIXED_CAMERA = '<camera pos="0 0 2"/>'


@pytest.mark.parametrize(
    ("joint", "inside", "beside", "follows"),
    [
        ("<freejoint/>", LEG, "", True),
        ("<freejoint/>", LEG + FIXED_CAMERA, FIXED_CAMERA, True),
        ('<joint type="slide" axis="1 0 0"/>', LEG, FIXED_CAMERA, True),
        ("<freejoint/>", "", FIXED_CAMERA, False),
    ],
)
def test_the_view_follows_a_robot_that_can_leave_but_no_loose_object(joint, inside, beside, follows):
    body = f'<body>{joint}<geom size="0.2"/>{inside}</body>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{beside}{body}</worldbody></mujoco>")
    data, scene = mujoco.MjData(model), mujoco.MjvScene(model, 10)
    mujoco.mj_forward(model, data)
    view = choose_view(model, data)
    assert (view != 0) == follows
    if follows:
        data.qpos[0] = 30.0
        mujoco.mj_forward(model, data)
        mujoco.mjv_updateCamera(model, data, view, scene)
        assert np.linalg.norm(scene.camera[0].pos - (30, 0, 0)) < 1


def test_an_unlit_model_gets_light_and_a_sky_and_moves_as_before(folder):
    bare = re.sub(r"(?s)<visual>.*?</visual>|<texture [^>]*>", "", (folder / "model.xml").read_text())
    (folder / "model.xml").write_text(bare.replace("<worldbody>", '<worldbody><geom type="plane" size="1 1 1"/>'))
    robot = find_robot(folder)
    plain, shown = Model.load(robot).mj, shown_model(robot).mj
    make_visible(shown, mujoco.MjvOption())
    assert shown.vis.headlight.ambient[0] > 0.4 > plain.vis.headlight.ambient[0]
    assert int(mujoco.mjtTexture.mjTEXTURE_SKYBOX) in shown.tex_type and shown.geom_matid[0] >= 0
    assert (shown.nq, shown.ngeom, shown.body_mass.tolist()) == (plain.nq, plain.ngeom, plain.body_mass.tolist())
