"""Changes a legged model into one that can learn to walk, and works out the figures for its folder."""

import math
from dataclasses import dataclass
from functools import partial

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.scaffold import completion
from servoloop.scaffold.floating import add_floor, free_the_base, unused_name
from servoloop.scaffold.inference.actuators import MOST_ACTUATORS, require_few_actuators
from servoloop.scaffold.joints import (
    HINGE,
    SLIDE,
    joint_of,
)
from servoloop.scaffold.keyframes import pose_of, put_keyframes, qpos_of, start_keyframe, take_keyframes
from servoloop.scaffold.reading.model_import import ImportedModel, fuse_fixed_links
from servoloop.scaffold.reading.urdf import lock_joint
from servoloop.scaffold.walking import servos
from servoloop.scaffold.walking.feet import Sole, add_sole, fit_sole
from servoloop.scaffold.walking.gait import (
    GRAVITY,
    MIRROR_TOLERANCE,
    Gait,
    choose_gait,
    mirror_joints,
    name_and_time_feet,
)
from servoloop.scaffold.walking.legs import Layout, find_layout, foot_shapes, posed
from servoloop.scaffold.walking.stance import CROUCHES, Limb, bent_knee_stance
from servoloop.scaffold.walking.standing import FINE_STEP_S, longest_timestep, stand
from servoloop.toolkit.walking import Foot

STANCE = "stance"
STIFFNESS_SHARES = (0.0, 0.35, 0.6, 1.0, 1.5, 2.5)
"""Of the usual gain for its weight: the least that the legs' servos are given, in turn, until the robot stands."""
NUDGE_FROUDE = 0.05
"""It must stay up when it starts at this share of √(g · leg), forward or backward."""
QUICK_STEP_S = 0.005
STRAIGHT_SHARE = 0.995
"""A leg that reaches this share of its longest is too straight to lift a foot from."""


@dataclass(frozen=True)
class WalkerModel:
    """All that a walker's folder is written from. Joints are by name, and their servos have the same names."""

    model: mujoco.MjModel
    base_joint: str
    trunk: str
    """The base's body."""
    trunk_height: float
    """Of the site from which the trunk's velocity and height are measured, when it stands."""
    legs: dict[str, float]
    held: dict[str, float]
    """The stance's angles: of the legs' servos, and of the others."""
    sag: dict[str, float]
    """How far each of the legs' joints is from its goal when the robot stands."""
    feet: list[Foot]
    gait: Gait
    mirror: dict[str, str] | None
    """Each joint's image."""
    max_speeds: dict[str, float]
    has_small_servos: bool


def make_walker(imported: ImportedModel) -> WalkerModel:
    """This changes `imported`."""
    spec, notes = imported.spec, imported.notes
    base_joint = free_the_base(imported)
    keyframe = start_keyframe(spec.compile())
    poses = take_keyframes(spec)
    _clear_the_scene(imported, base_joint)
    servos.keep_one_actuator_to_a_joint(imported)

    model = spec.compile()
    start = qpos_of(model, poses[keyframe]) if keyframe else _within_limits(model)
    layout = find_layout(model, base_joint, start)
    if _lock_surplus_joints(imported, model, layout):
        pose, model = pose_of(model, layout.qpos), spec.compile()
        layout = find_layout(model, base_joint, qpos_of(model, pose))
    soles = _fit_soles(imported, model, layout, is_keyframe=keyframe is not None)
    limbs = [Limb(model, layout.qpos, leg, sole) for leg, sole in zip(layout.legs, soles, strict=True)]
    leg_joints = [joint for leg in layout.legs for joint in leg.servos]
    guessed = servos.make_servos(imported, model, leg_joints, len(limbs), max(limb.length for limb in limbs))
    floor = _collide_by_soles_alone(imported, model, layout, soles)

    model = spec.compile()
    stance, settled = _find_stance(imported, model, layout, soles, keyframe, guessed)
    limbs = [Limb(model, stance, leg, sole) for leg, sole in zip(layout.legs, soles, strict=True)]
    driven = [joint_of(model, index) for index in range(model.nactuator)]
    angles = {joint.name: float(stance[joint.qposadr[0]]) for joint in driven}
    sag = {each.name: float((settled - stance)[each.qposadr[0]]) for each in driven if each.id in leg_joints}
    has_small_servos = servos.are_small(model)
    max_speeds = {name: servos.top_speed(imported, name, has_small_servos) for name in angles}
    slowest = min(max_speeds[name] for name in sag)
    gait = choose_gait(limbs, max(map(abs, sag.values())), slowest)

    base = int(model.joint(base_joint).bodyid[0])
    data = posed(model, stance)
    origin = _trunk_origin(data, base, limbs)
    places = np.array([limb.point[:2] for limb in limbs]) - origin[:2]
    feet = [Foot(name, phase, *place) for (name, phase), place in zip(name_and_time_feet(places), places, strict=True)]
    mirror = mirror_joints(model, data, [joint.id for joint in driven], origin[1], gait.leg_m)
    is_balanced = abs(data.subtree_com[base, 1] - origin[1]) < MIRROR_TOLERANCE * gait.leg_m
    names = {foot.name for foot in feet}
    is_symmetric = is_balanced and sag.keys() <= mirror.keys() and names == {opposite(name) for name in names}

    _add_sensors(spec, model, data, layout, soles, feet, origin, floor)
    _choose_timestep(imported, model, stance, leg_joints, gait.max_offset, slowest)
    poses.pop(STANCE, None)
    put_keyframes(spec, {STANCE: pose_of(model, stance)} | poses)
    _start_in_the_air(spec, model, base_joint, stance)
    trunk = spec.joint(base_joint).parent
    trunk.name = trunk.name or unused_name("trunk", spec.bodies)
    fuse_fixed_links(imported)

    notes.add(
        "for speed, only the feet collide, with the floor alone, each as one sphere, capsule or box, and the timestep "
        f"is {1000 * spec.option.timestep:.3g} ms, the longest that was stable."
    )
    notes.add(
        f"found {len(feet)} feet, on legs of {gait.leg_m:.2g} m, and took the base's {layout.forward} axis as forward "
        f"and {layout.up} as up. The gait runs at {gait.clock_hz:.2g} Hz, up to {gait.top_speeds[0]:.2g} m/s, "
        f"{'with' if is_symmetric else 'without'} a mirror symmetry. task.py has these figures."
    )
    if not gait.steps_sideways:
        notes.add("the legs cannot step sideways, so the goal `left` stays near zero.")
    return WalkerModel(
        model=spec.compile(),
        base_joint=base_joint,
        trunk=spec.joint(base_joint).parent.name,
        trunk_height=float(origin[2]),
        legs={name: angle for name, angle in angles.items() if name in sag},
        held={name: angle for name, angle in angles.items() if name not in sag},
        sag=sag,
        feet=feet,
        gait=gait,
        mirror=mirror if is_symmetric else None,
        max_speeds=max_speeds,
        has_small_servos=has_small_servos,
    )


def opposite(foot: str) -> str:
    """The name of the foot on the other side."""
    return foot.replace("left", "right") if "left" in foot else foot.replace("right", "left")


def _clear_the_scene(imported: ImportedModel, base_joint: str) -> None:
    """Leave the robot alone in the world, with no sensors: the task has a floor and sensors of its own."""
    spec = imported.spec
    trunk = spec.joint(base_joint).parent
    for pair in list(spec.pairs):
        spec.geom(pair.geomname1).contype = spec.geom(pair.geomname2).contype = 1  # They are no mere decoration.
        spec.delete(pair)
    others = [body for body in spec.worldbody.bodies if body != trunk]
    if removed := [*spec.sensors, *spec.worldbody.geoms, *others]:
        names = [each.name or "one with no name" for each in removed]
        imported.notes.add("left out the model's own sensors and scenery, which the task does not use: {}.", *names)
    for element in removed:
        spec.delete(element)
    for camera in list(spec.cameras):  # Without one, a film follows the robot.
        spec.delete(camera)
    spec.compiler.discardvisual = False  # Shapes that stop colliding must still show.


def _within_limits(model: mujoco.MjModel) -> Array:
    """[nq]: the model's own pose, with each joint brought inside its range."""
    qpos = model.qpos0.copy()
    for joint in map(model.joint, range(model.njnt)):
        if joint.limited[0] and joint.type[0] in (HINGE, SLIDE):
            qpos[joint.qposadr[0]] = np.clip(qpos[joint.qposadr[0]], *joint.range)
    return np.asarray(qpos)


def _lock_surplus_joints(imported: ImportedModel, model: mujoco.MjModel, layout: Layout) -> bool:
    """If there are more servos than a robot may have, all but the legs' become welds. Returns whether they did."""
    if model.nactuator <= MOST_ACTUATORS:
        return False
    spec = imported.spec
    leg_joints = {joint for leg in layout.legs for joint in leg.servos}
    require_few_actuators(len(leg_joints))
    in_tendons = model.wrap_objid[model.wrap_type == int(mujoco.mjtWrap.mjWRAP_JOINT)]
    for joint in [joint_of(model, index) for index in range(model.nactuator)]:
        if joint.id not in leg_joints:
            spec.delete(spec.actuator(joint.name))
            position = float(layout.qpos[joint.qposadr[0]] - joint.qpos0[0])
            if joint.id in in_tendons:  # The tendon needs the joint, so a constraint holds it.
                spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=joint.name).data[:2] = position, 0.0
            else:
                lock_joint(spec, spec.joint(joint.name), position)
            imported.notes.add(f"locked, since a robot may have only {MOST_ACTUATORS} actuators: {{}}.", joint.name)
    return True


def _fit_soles(imported: ImportedModel, model: mujoco.MjModel, layout: Layout, is_keyframe: bool) -> list[Sole]:
    level = layout.qpos.copy()
    if not is_keyframe:  # Soles are drawn level with every joint at zero, even if the limits do not allow that.
        indices = model.jnt_qposadr[[joint for leg in layout.legs for joint in leg.joints]]
        level[indices] = model.qpos0[indices]
    data = posed(model, level)
    for leg in layout.legs:
        if not len(foot_shapes(model, leg.foot)):
            imported.notes.add("guessed the size of each foot that has no shape: {}.", model.body(leg.foot).name)
    return [fit_sole(model, data, leg, may_be_flat=len(layout.legs) == 2) for leg in layout.legs]


def _collide_by_soles_alone(imported: ImportedModel, model: mujoco.MjModel, layout: Layout, soles: list[Sole]) -> str:
    """Add the soles and the floor. Returns the floor's name."""
    spec = imported.spec
    for geom in spec.geoms:
        geom.contype = geom.conaffinity = 0
    for leg, sole in zip(layout.legs, soles, strict=True):
        add_sole(_body(spec, model, leg.foot), sole)
    floor = add_floor(spec)
    floor.contype, floor.conaffinity, floor.priority = 0, 1, 1
    if spec.option.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        completion.integrate_implicitly(imported, "is four times as fast as RK4")
    return str(floor.name)


def _body(spec: mujoco.MjSpec, model: mujoco.MjModel, body: int) -> mujoco.MjsBody:
    """A moving body of the model, in the spec. It may have no name, but its joint has."""
    return spec.joint(model.joint(model.body_jntadr[body]).name).parent


def _find_stance(
    imported: ImportedModel,
    model: mujoco.MjModel,
    layout: Layout,
    soles: list[Sole],
    keyframe: str | None,
    guessed: list[str],
) -> tuple[Array, Array]:
    """The first stance, with the least gains, in which the robot stands. Returns it, and where it settles, as [nq]."""
    legs, notes = layout.legs, imported.notes
    is_serial = all(leg.is_serial for leg in legs)
    if not (is_serial or keyframe):
        raise InputError("its legs have linkages or passive joints. Give the model a keyframe in which it stands.")
    limb = Limb(model, layout.qpos, legs[0], soles[0])
    is_straight = limb.hip[2] - limb.point[2] > STRAIGHT_SHARE * (limb.hip[2] - limb.height_range()[0])
    crouches = [None] * bool(keyframe and not (is_straight and is_serial)) + list(CROUCHES) * is_serial

    base = int(model.body_rootid[legs[0].foot])
    leg_joints = [joint for leg in legs for joint in leg.servos]
    usual_gain = servos.holding_stiffness(model, len(legs), limb.length)
    nudge = NUDGE_FROUDE * math.sqrt(GRAVITY * limb.length)
    stances = []
    for crouch in crouches:
        stance = layout.qpos.copy() if crouch is None else bent_knee_stance(model, layout.qpos, legs, soles, crouch)
        stances.append(_set_down(model, stance, base))
        for share in STIFFNESS_SHARES:
            with servos.on_trial(model):
                if not servos.stiffen(model, leg_joints, share * usual_gain) and share:
                    continue
                trial = partial(stand, model, stance, base, model.jnt_qposadr[leg_joints], FINE_STEP_S)
                standing = trial()
                is_steady = standing.stands and trial(nudge).stands and trial(-nudge).stands
            if is_steady:
                stiffened = servos.stiffen(model, leg_joints, share * usual_gain)
                servos.save(imported, model, stiffened)
                for name in (each for each in stiffened if each not in guessed):
                    gain = f"{share * usual_gain:.3g} N·m/rad"
                    notes.add(f"raised to {gain} the gains on which the robot could not stand still: {{}}.", name)
                notes.add(
                    f'the stance is the keyframe "{keyframe}".'
                    if crouch is None
                    else "guessed a stance, with bent knees. To choose your own, give the model a keyframe of it."
                )
                return stance, standing.qpos
    notes.add(
        "found no stance in which the robot stands still with its servos holding their goals: it has to balance, or "
        "they are too weak. It may still learn to walk."
    )
    return stances[0], stances[0]


def _choose_timestep(
    imported: ImportedModel, model: mujoco.MjModel, stance: Array, joints: list[int], max_offset: float, speed: float
) -> None:
    """The longest that is stable. If that is too short to train with, rotors are added where they lengthen it."""
    base = int(model.body_rootid[model.jnt_bodyid[joints[0]]])
    trial = (model, stance, base, model.jnt_qposadr[joints], max_offset, speed)
    step_s = longest_timestep(*trial)
    if step_s < QUICK_STEP_S and (changed := servos.add_rotors(model, joints, QUICK_STEP_S)):
        with_rotors_s = longest_timestep(*trial)
        if with_rotors_s > step_s:
            step_s = with_rotors_s
            servos.save(imported, model, changed)
            imported.notes.add(servos.GUESSED_ROTOR, *changed)
    imported.spec.option.timestep = step_s


def _set_down(model: mujoco.MjModel, stance: Array, base: int) -> Array:
    """Change the base's height in `stance`, so that the lowest sole just touches the floor."""
    data, floor = posed(model, stance), int(np.flatnonzero(model.geom_conaffinity)[0])
    soles = np.flatnonzero(model.geom_contype)
    gap = min(mujoco.mj_geomDistance(model, data, floor, int(sole), math.inf, None) for sole in soles)
    stance[model.jnt_qposadr[model.body_jntadr[base]] + 2] -= gap
    return stance


def _trunk_origin(data: mujoco.MjData, base: int, limbs: list[Limb]) -> Array:
    """The point whose velocity follows the goal: the base's own origin, unless that is far from amid the hips."""
    hips = np.mean([limb.hip for limb in limbs], axis=0)
    along, across, above = np.abs(data.xpos[base] - hips) / limbs[0].length
    return np.array(data.xpos[base] if along < 0.2 and across < 0.01 and above < 0.6 else hips)


def _add_sensors(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    layout: Layout,
    soles: list[Sole],
    feet: list[Foot],
    origin: Array,
    floor: str,
) -> None:
    """Those that stand in for the IMU, and those that training reads. `data` is in the stance."""
    kinds, site, geom = mujoco.mjtSensor, mujoco.mjtObj.mjOBJ_SITE, mujoco.mjtObj.mjOBJ_GEOM

    def add_site(name: str, body: int, point: Array) -> str:
        """Along the world's axes."""
        offset = (point - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
        name = unused_name(name, spec.sites)
        added = _body(spec, model, body).add_site(name=name, pos=offset, quat=data.xquat[body] * (1, -1, -1, -1))
        added.size, added.fromto[0], added.alt.type = [0.003] * 3, np.nan, mujoco.mjtOrientation.mjORIENTATION_QUAT
        return name

    trunk = add_site("trunk", model.body_rootid[layout.legs[0].foot], origin)
    on_trunk, from_trunk = {"objtype": site, "objname": trunk}, {"reftype": site, "refname": trunk}
    world = {"objtype": mujoco.mjtObj.mjOBJ_XBODY, "objname": "world"}
    spec.add_sensor(name="gyro", type=kinds.mjSENS_GYRO, **on_trunk)
    spec.add_sensor(name="up", type=kinds.mjSENS_FRAMEZAXIS, **world, **from_trunk)
    spec.add_sensor(name="velocity", type=kinds.mjSENS_VELOCIMETER, **on_trunk)
    spec.add_sensor(name="position", type=kinds.mjSENS_FRAMEPOS, **on_trunk, reftype=geom, refname=floor)
    spec.add_sensor(name="floor_normal", type=kinds.mjSENS_FRAMEZAXIS, objtype=geom, objname=floor, **from_trunk)
    for leg, sole, foot in zip(layout.legs, soles, feet, strict=True):
        point = Limb(model, data.qpos, leg, sole).point
        on_foot = {"objtype": site, "objname": add_site(foot.name, leg.foot, point)}
        spec.add_sensor(name=f"{foot.name}_position", type=kinds.mjSENS_FRAMEPOS, **on_foot, **from_trunk)


def _start_in_the_air(spec: mujoco.MjSpec, model: mujoco.MjModel, base_joint: str, stance: Array) -> None:
    """So that the model's own pose, as a viewer first shows it, is clear of the floor too."""
    joint = model.joint(base_joint)
    spec.joint(base_joint).parent.pos[2] += max(
        0.0, 1.5 * stance[joint.qposadr[0] + 2] - model.body_pos[joint.bodyid[0], 2]
    )
