"""How a model is shown, in a film or in the viewer: its light and backdrop, and where it is seen from.

None of it changes how a model moves.
"""

import math

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.robot import Robot
from servoloop.sim.model import Model

AMBIENT, DIFFUSE = 0.45, 0.6
SKY, LIGHT_TILE, DARK_TILE = (0.96, 0.96, 0.97), (0.84, 0.85, 0.87), (0.74, 0.75, 0.78)
TILES_PER_M = 5
BACKDROP = "servoloop backdrop"
"""Begins the name of each asset that is added."""
VIEWING_RADII = 3.5
"""How far the view stays from a robot, in units of the robot's radius."""
AZIMUTH, ELEVATION = 135.0, -20.0
SHOWN_GROUPS = 3
"""MuJoCo hides the shapes of all later groups."""
TRACKING = [int(mujoco.mjtCamLight.mjCAMLIGHT_TRACK), int(mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM)]
DRAWN_FIELDS = ("geom_size", "geom_quat", "geom_sameframe")
"""What an episode may have drawn anew and can be seen: an object's size, and the floor's slope."""


def shown_model(robot: Robot) -> Model:
    """The robot's model, with a sky if it has none, and tiles on a bare floor, against which a walk shows."""
    return Model.load(robot, edit=_add_backdrop)


def _add_backdrop(spec: mujoco.MjSpec) -> None:
    if not any(texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX for texture in spec.textures):
        kind, flat = mujoco.mjtTexture.mjTEXTURE_SKYBOX, mujoco.mjtBuiltin.mjBUILTIN_FLAT
        spec.add_texture(name=f"{BACKDROP} sky", type=kind, builtin=flat, rgb1=SKY, rgb2=SKY, width=8, height=48)
    planes = [geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE]
    unstyled = spec.default.geom.rgba
    if bare := [geom for geom in planes if not geom.material and (geom.rgba == unstyled).all()]:
        name, kind, checker = f"{BACKDROP} tiles", mujoco.mjtTexture.mjTEXTURE_2D, mujoco.mjtBuiltin.mjBUILTIN_CHECKER
        spec.add_texture(name=name, type=kind, builtin=checker, rgb1=LIGHT_TILE, rgb2=DARK_TILE, width=64, height=64)
        material = spec.add_material(name=name, texuniform=True, texrepeat=[TILES_PER_M] * 2)
        material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
        for geom in bare:
            geom.material, geom.rgba = name, [1, 1, 1, 1]


def light(model: mujoco.MjModel) -> None:
    """Turn up the viewer's own lamp, if the model has no lights."""
    headlight = model.vis.headlight
    if not model.light_active.any():
        headlight.active = 1
        headlight.ambient[:] = np.maximum(headlight.ambient, AMBIENT)
        headlight.diffuse[:] = np.maximum(headlight.diffuse, DIFFUSE)
        headlight.specular[:] = 0.0


def make_visible(model: mujoco.MjModel, options: mujoco.MjvOption) -> None:
    """Light the model, and show what it has in place of shapes that were dropped or are hidden."""
    light(model)
    groups = model.geom_group[model.geom_bodyid > 0]
    options.flags[mujoco.mjtVisFlag.mjVIS_INERTIA] = not len(groups)
    if not (groups < SHOWN_GROUPS).any():
        options.geomgroup[:] = 1


def match_episode(shown: mujoco.MjModel, simulated: mujoco.MjModel) -> None:
    for name in DRAWN_FIELDS:
        getattr(shown, name)[...] = getattr(simulated, name)


def free_base(model: mujoco.MjModel) -> int | None:
    """The id of the first free joint that carries other joints, as no loose object's does."""
    roots = model.body_rootid[model.jnt_bodyid]
    free = np.flatnonzero(model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE))
    return next((int(joint) for joint in free if np.count_nonzero(roots == roots[joint]) > 1), None)


def roaming_body(model: mujoco.MjModel) -> int | None:
    """The body that can take the robot out of a fixed view: a free base, or one that slides without end."""
    if (joint := free_base(model)) is not None:
        return int(model.jnt_bodyid[joint])
    is_endless = (model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)) & (model.jnt_limited == 0)
    return next((int(model.body_rootid[body]) for body in model.jnt_bodyid[is_endless]), None)


def choose_view(model: mujoco.MjModel, data: mujoco.MjData) -> int | mujoco.MjvCamera:
    """For a film: the id of the model's own camera, if it has one that keeps the robot in sight, or else a view."""
    camera = _own_camera(model)
    return aim(model, data, mujoco.MjvCamera()) if camera is None else camera


def aim(model: mujoco.MjModel, data: mujoco.MjData, view: mujoco.MjvCamera) -> mujoco.MjvCamera:
    """Make `view` one that a mouse can turn, and that follows a roaming robot. It starts at the model's own camera."""
    roaming = roaming_body(model)
    if roaming is None:
        centre, radius = _bounds(model, data, np.flatnonzero(model.geom_bodyid > 0))
        view.type = mujoco.mjtCamera.mjCAMERA_FREE
    else:
        centre, radius = _bounds(model, data, np.flatnonzero(model.body_rootid[model.geom_bodyid] == roaming))
        view.type, view.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, roaming
    view.lookat, view.distance, view.azimuth, view.elevation = centre, VIEWING_RADII * radius, AZIMUTH, ELEVATION
    if (camera := _own_camera(model)) is not None:
        place, forward = data.cam_xpos[camera], -data.cam_xmat[camera].reshape(3, 3)[:, 2]
        view.distance = max(float((centre - place) @ forward), radius)
        view.lookat = place + view.distance * forward
        view.azimuth = math.degrees(math.atan2(forward[1], forward[0]))
        view.elevation = math.degrees(math.asin(np.clip(forward[2], -1, 1)))
    return view


def _own_camera(model: mujoco.MjModel) -> int | None:
    """The first that follows a roaming robot, or that stands still beside any other. One on board shows no robot."""
    is_tracking = np.isin(model.cam_mode, TRACKING)
    if (roaming := roaming_body(model)) is None:
        suits = is_tracking | (model.body_weldid[model.cam_bodyid] == 0)
    else:
        suits = is_tracking & (model.body_rootid[model.cam_bodyid] == roaming)
    return int(suits.argmax()) if suits.any() else None


def _bounds(model: mujoco.MjModel, data: mujoco.MjData, shapes: Array) -> tuple[Array, float]:
    """The centre and the radius of a ball about these geoms."""
    if not len(shapes):
        return np.array(model.stat.center), float(model.stat.extent) / 2
    places, radii = data.geom_xpos[shapes], model.geom_rbound[shapes]
    centre = ((places - radii[:, None]).min(axis=0) + (places + radii[:, None]).max(axis=0)) / 2
    return centre, float((np.linalg.norm(places - centre, axis=1) + radii).max())
