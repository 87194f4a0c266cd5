"""Finds a model's tips, and the figures of the kinematic chain that leads to each."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import mujoco

from servoloop.core.arrays import Array
from servoloop.scaffold.joints import HINGE, SLIDE

DECIMALS = 7
"""Of each figure: a tenth of a micrometre, or of a microradian."""


@dataclass(frozen=True)
class ChainJoint:
    """The arguments of a toolkit `Hinge` or `Slide`, along the world's axes with every joint reading zero."""

    name: str
    is_slide: bool
    offset: tuple[float, ...]
    axis: tuple[float, ...]


@dataclass(frozen=True)
class Tip:
    name: str
    kind: str
    """Which point of the model it is, in words that hold none of the model's names."""
    joints: list[ChainJoint]
    offset: tuple[float, ...]
    """From the last joint."""


def find_tips(spec: mujoco.MjSpec, encoders: Collection[str]) -> list[Tip]:
    """The tips that hinges and slides with encoders, and no other joints, join to the world."""
    model = spec.compile()
    data = mujoco.MjData(model)
    data.qpos[:] = 0  # What an encoder reads is its joint's `qpos`, whatever the joint's `ref`.
    mujoco.mj_kinematics(model, data)

    tips: dict[str, Tip] = {}
    for name, kind, body, point in _candidates(model, data):
        path = _joints_from_world(model, body)
        measured = all(model.jnt_type[each] in (HINGE, SLIDE) and model.joint(each).name in encoders for each in path)
        if path and measured:
            while name in tips:  # A body may share its name with a site.
                name += "_body"
            tips[name] = _describe_tip(model, data, name, kind, path, point)
    return list(tips.values())


def _candidates(model: mujoco.MjModel, data: mujoco.MjData) -> Iterator[tuple[str, str, int, Array]]:
    """Each named site, and each last body that has none: its name, its kind, its body, and where it is."""
    sites = [site for site in map(model.site, range(model.nsite)) if site.name]
    for site in sites:
        yield site.name, "a site", site.bodyid[0], data.site_xpos[site.id]
    with_site = {site.bodyid[0] for site in sites}
    for body in map(model.body, range(1, model.nbody)):
        if body.id in model.body_parentid or body.id in with_site:
            continue
        name = body.name or f"body_{body.id}"
        if body.jntnum[0]:  # Its origin usually lies on its own hinge, which would not move it.
            yield name, "a last body's centre of mass", body.id, data.xipos[body.id]
        else:
            yield name, "a last body's origin", body.id, data.xpos[body.id]


def _joints_from_world(model: mujoco.MjModel, body: int) -> list[int]:
    """The joints that move a body, in order from the world."""
    path: list[int] = []
    while body:
        first = model.body_jntadr[body]
        path = [*range(first, first + model.body_jntnum[body]), *path]
        body = model.body_parentid[body]
    return path


def _describe_tip(
    model: mujoco.MjModel, data: mujoco.MjData, name: str, kind: str, path: list[int], point: Array
) -> Tip:
    joints = []
    previous = data.body("world").xpos
    for joint in map(model.joint, path):
        is_slide = bool(joint.type[0] == SLIDE)
        anchor, axis = data.xanchor[joint.id], data.xaxis[joint.id]
        if is_slide:  # MuJoCo's anchor stays where the slide is at its `ref`, and the toolkit's moves with it.
            anchor = anchor - joint.qpos0[0] * axis
        joints.append(ChainJoint(joint.name, is_slide, offset=_rounded(anchor - previous), axis=_rounded(axis)))
        previous = anchor
    return Tip(name, kind, joints, offset=_rounded(point - previous))


def _rounded(vector: Array) -> tuple[float, ...]:
    return tuple(round(float(each), DECIMALS) + 0.0 for each in vector)  # Adding zero turns -0.0 into 0.0.
