"""Builds a Rig's MuJoCo model: the robot's own, with the parts that a preset adds or changes."""

from collections.abc import Collection

import mujoco
import numpy as np

from servoloop.core.errors import InputError
from servoloop.core.robot import Robot
from servoloop.core.validation import suggest
from servoloop.emulator.preset import Preset
from servoloop.sim.model import Model

PAYLOAD = "payload on "
SPEED_TERM = 2
"""Of an actuator's `biasprm`: the force for each unit of speed."""
FLEX_DAMPING_S = 0.002
"""A flexing link's damping, over its stiffness. With over half a step, no stiffness makes the simulation unstable."""
PLAY_END_S = 0.004
"""The time constant with which the gears meet at the end of their play."""
SERIES_INERTIA_SHARE = 0.01
"""Of a joint's inertia: the armature of a joint added in series. Two on one axis need some inertia between them."""
MOST_DAMPING_A_STEP = 1.0
"""The share of a joint's speed that damping may take in one step of RK4, which is unstable from 2.8 on."""


def build_model(robot: Robot, preset: Preset, longest_step_s: float) -> Model:
    def add_parts(spec: mujoco.MjSpec) -> None:
        _add_payloads(spec, preset)
        _mount_askew(spec, preset, robot)
        if preset.flex or preset.play:
            _add_series_joints(spec, preset, Model.load(robot))

    model = Model.load(robot, longest_step_s, add_parts)
    _change_motors(model, preset)
    _change_joints(model, preset)
    _change_bodies(model, preset)
    _change_surfaces(model, preset)
    return model


def coasting_integrator(model: Model) -> int:
    """RK4 for a robot with a swinging load, where that is stable, and else the model's own integrator.

    MuJoCo's faster integrators give momentum to the joint that carries a spinning load. A controller takes that out,
    but a joint that coasts would drift by several radians, and strike stops that a real one does not reach.
    """
    mj, spec = model.mj, model.robot.spec
    has_load = any(each.travel and each.travel.sway for each in spec.actuators)
    if not has_load or spec.positional.any():
        return int(mj.opt.integrator)
    back_emf = np.abs(mj.actuator_biasprm[:, SPEED_TERM] * mj.actuator_gear[:, 0] ** 2).max()
    damping_a_step = (mj.dof_damping + back_emf) * mj.dof_invweight0 * mj.opt.timestep
    is_stable = damping_a_step.max() <= MOST_DAMPING_A_STEP
    return int(mujoco.mjtIntegrator.mjINT_RK4 if is_stable else mj.opt.integrator)


def require_known(names: Collection[str], known: Collection[str], key: str, kind: str) -> None:
    """Refuse a preset whose `key` names a `kind` of thing that the robot lacks."""
    for name in names:
        if name not in known:
            raise InputError(f'the preset\'s "{key}" names the {kind} "{name}". {suggest(name, known)}')


def single_joint(model: Model, name: str, key: str) -> int:
    """The id of a hinge or a slide."""
    joint = model.find("joint", name)
    if model.mj.jnt_type[joint] not in (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)):
        raise InputError(f'the preset\'s "{key}" is for hinges and slides, and "{name}" is neither.')
    return joint


def _add_payloads(spec: mujoco.MjSpec, preset: Preset) -> None:
    for name, mass in preset.payload_kg.items():
        site = spec.site(name)
        if site is None:
            raise InputError(f'the preset puts a payload on the site "{name}", which the model lacks.')
        site.parent.add_body(
            name=PAYLOAD + name, pos=site.pos, mass=mass, ipos=[0, 0, 0], inertia=[1e-10] * 3, explicitinertial=True
        )


def _mount_askew(spec: mujoco.MjSpec, preset: Preset, robot: Robot) -> None:
    """The robot's sensors move to a turned copy of their site. The model's other sensors still tell the truth."""
    sources = {each.source for each in robot.spec.sensors}
    mounts = [
        (sensor, f"{role}name")
        for sensor in spec.sensors
        for role in ("obj", "ref")
        if sensor.name in sources and getattr(sensor, f"{role}type") == mujoco.mjtObj.mjOBJ_SITE
    ]
    require_known(preset.askew, {getattr(*mount) for mount in mounts}, "askew", "sensors' site")
    for name, turn in preset.askew.items():
        site = spec.copy().compile().site(name)
        quaternion = site.quat.copy()
        mujoco.mju_quatIntegrate(quaternion, np.array(turn), 1.0)
        turned = spec.site(name).parent.add_site(name=f"{name} askew", pos=site.pos, quat=quaternion)
        for sensor, field in mounts:
            if getattr(sensor, field) == name:
                setattr(sensor, field, turned.name)


def _add_series_joints(spec: mujoco.MjSpec, preset: Preset, plain: Model) -> None:
    """A second joint on the same axis lies between the encoder and the link, so that no sensor reads it."""
    mj = plain.mj
    added_at = []
    for key, amounts in (("flex", preset.flex), ("play", preset.play)):
        for name, amount in amounts.items():
            joint = mj.joint(single_joint(plain, name, key))
            added = spec.joint(name).parent.add_joint(name=f"{key} of {name}", pos=joint.pos, axis=joint.axis)
            added.type = mujoco.mjtJoint(joint.type[0])
            added.armature = SERIES_INERTIA_SHARE * mj.dof_M0[joint.dofadr[0]]
            added.frictionloss = added.ref = added.springref = 0.0  # The model's defaults are for its own joints.
            added.stiffness[0] = amount if key == "flex" else 0.0
            added.damping[0] = FLEX_DAMPING_S * added.stiffness[0]
            added.limited = key == "play"
            if key == "play":
                in_degrees = spec.compiler.degree and added.type == mujoco.mjtJoint.mjJNT_HINGE
                half_play = np.degrees(amount / 2) if in_degrees else amount / 2
                added.range, added.solref_limit = [-half_play, half_play], [PLAY_END_S, 1.0]

            body = mj.body(joint.bodyid[0])
            last_of_body = mj.joint(body.jntadr[0] + body.jntnum[0] - 1)
            added_at.append((last_of_body.qposadr[0] + len(last_of_body.qpos0), body.dofadr[0] + body.dofnum[0]))
    qpos_indices, dofs = np.array(added_at).T
    for key, qpos, qvel in zip(spec.keys, mj.key_qpos, mj.key_qvel, strict=True):
        key.qpos, key.qvel = np.insert(qpos, qpos_indices, 0.0), np.insert(qvel, dofs, 0.0)


def _change_motors(model: Model, preset: Preset) -> None:
    model.mj.actuator_gainprm *= preset.motor
    model.mj.actuator_biasprm *= preset.motor
    model.mj.actuator_forcerange[model.servo_actuators()] *= preset.motor
    actuators = model.robot.spec.actuators
    by_name = {each.sensor: each for each in actuators if each.sensor} | {each.name: each for each in actuators}
    for name, factor in preset.strength.items():
        if name not in by_name:
            raise InputError(f'the preset gives a strength to "{name}". {suggest(name, by_name)}')
        for array in (model.mj.actuator_gainprm, model.mj.actuator_biasprm, model.mj.actuator_forcerange):
            array[model.find("actuator", by_name[name].name)] *= factor


def _change_joints(model: Model, preset: Preset) -> None:
    for joint, friction in preset.friction.items():
        model.mj.dof_frictionloss[model.dof(joint)] += friction
    for joint, factor in preset.damping.items():
        model.mj.dof_damping[model.dof(joint)] *= factor
    for joint, stiffness in preset.spring.items():
        model.mj.jnt_stiffness[model.find("joint", joint)] += stiffness


def _change_bodies(model: Model, preset: Preset) -> None:
    mj = model.mj
    for name, factor in preset.mass.items():
        body = model.find("body", name)
        mj.body_mass[body] *= factor
        mj.body_inertia[body] *= factor
    for name, shift in preset.centre.items():
        mj.body_ipos[model.find("body", name)] += shift
    if preset.mass or preset.centre:
        mujoco.mj_setConst(mj, mujoco.MjData(mj))


def _change_surfaces(model: Model, preset: Preset) -> None:
    """A changed geom gets the top priority, so that its figures hold whatever touches it."""
    mj = model.mj
    names = [name for geom in range(mj.ngeom) if (name := mj.geom(geom).name)]
    require_known(preset.surfaces, names, "surfaces", "geom")
    top_priority = mj.geom_priority.max(initial=0) + 1
    for name, surface in preset.surfaces.items():
        geom = mj.geom(name).id
        pairs = (mj.pair_geom1 == geom) | (mj.pair_geom2 == geom)
        mj.geom_priority[geom] = top_priority
        if surface.friction is not None:
            mj.geom_friction[geom, 0] = mj.pair_friction[pairs, :2] = surface.friction
        if surface.softness_ms is not None:
            mj.geom_solref[geom] = mj.pair_solref[pairs] = surface.softness_ms / 1000, 1.0
