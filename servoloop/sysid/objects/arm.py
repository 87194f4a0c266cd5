"""The arm apart from the objects that it handles. Its every joint has an encoder, so it is fitted over windows."""

from itertools import compress

import mujoco
import numpy as np

from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.parameters import body_name
from servoloop.sysid.diagnosis.errors import grippers
from servoloop.sysid.findings import SURE_STDS
from servoloop.sysid.obstacles import blocked_servos

FREE_JOINT_QPOS = 7
AROUND_GRIP_S = 0.4
"""The jaws touch an object for so long before they are seen to grip it, and after."""


def handles_objects(model: Model) -> bool:
    """Whether it has a gripper and loose objects, and those are all that no encoder measures."""
    spec, objects = model.robot.spec, len(model.loose_objects())
    return bool(objects and grippers(spec) and model.mj.nq == len(spec.encoders) + FREE_JOINT_QPOS * objects)


def without_objects(model: Model) -> Model:
    def remove_objects(scene: mujoco.MjSpec) -> None:
        bodies = list(scene.bodies)
        for index, body in enumerate(bodies):  # One with no name goes by its number, which is about to change.
            body.name = body_name(model.mj, index)
        for index in model.loose_objects():
            scene.delete(bodies[index])

    return Model.load(model.robot, edit=remove_objects)


def empty_handed(arm: Model, recording: Recording) -> Recording:
    """Less the rows in which it grips something, whose weight would be taken for the arm's own."""
    spec = arm.robot.spec
    grips = blocked_servos(arm, recording)[:, np.isin(spec.encoders, list(grippers(spec)))].any(axis=1)
    margin = round(AROUND_GRIP_S * spec.rate_hz)
    near_grips = np.flatnonzero(grips)[:, None] + np.arange(-margin, margin + 1)
    return recording[~np.isin(np.arange(len(recording)), near_grips)]


def without_unsure_zeros(arm: Model, twin: Twin) -> Twin:
    """Less the joints' zeros that may well be as in the model. The camera's offset would have to make up for each."""
    stds = twin.uncertainties()
    zeros = [f"offset.{name}" for name in arm.encoder_names()]
    kept = [name not in zeros or abs(value) > SURE_STDS * stds[name] for name, value in twin.values.items()]
    fields = {
        "values": dict(compress(twin.values.items(), kept)),
        "priors": list(compress(twin.priors, kept)),
        "covariance": np.array(twin.covariance)[np.ix_(kept, kept)].tolist(),
    }
    return twin.model_copy(update=fields)
