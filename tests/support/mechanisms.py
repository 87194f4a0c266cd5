"""Random mechanisms, and what MuJoCo makes of them."""

import mujoco
import numpy as np


def random_mechanism(rng, bodies):
    """A row of rotated bodies with up to two motorised joints each, off their origins, and a site "tip" on the last."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    body = spec.worldbody
    for joint_count in (1, *rng.integers(3, size=bodies - 1)):
        body = body.add_body(pos=rng.uniform(-0.3, 0.3, 3), quat=rng.normal(size=4))
        body.add_geom(size=[0.02, 0, 0], contype=0, conaffinity=0)
        for _ in range(joint_count):
            name = f"joint {len(spec.joints)}"
            body.add_joint(
                name=name,
                type=mujoco.mjtJoint.mjJNT_SLIDE if rng.random() < 0.4 else mujoco.mjtJoint.mjJNT_HINGE,
                pos=rng.uniform(-0.1, 0.1, 3),
                axis=rng.normal(size=3),
                ref=rng.uniform(-1, 1),
            )
            spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    body.add_site(name="tip", pos=rng.uniform(-0.2, 0.2, 3))
    return spec


def assert_moves_as_the_model(chain, model, site, positions, atol):
    """For [batch, joints] positions, the chain's tip, joints and Jacobian are MuJoCo's."""
    pose, data = chain.forward(positions), mujoco.MjData(model)
    joints = [model.joint(name) for name in chain.names]
    assert len(positions) > 0
    for row, qpos in enumerate(positions):
        data.qpos[[joint.qposadr[0] for joint in joints]] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        jacobian = np.zeros((3, model.nv))
        mujoco.mj_jacSite(model, data, jacobian, None, model.site(site).id)
        anchors = data.xanchor[[joint.id for joint in joints]]
        for anchor, joint, position in zip(anchors, joints, qpos, strict=True):
            if joint.type[0] == int(mujoco.mjtJoint.mjJNT_SLIDE):  # MuJoCo's anchor stays behind.
                anchor += data.xaxis[joint.id] * (position - joint.qpos0[0])
        np.testing.assert_allclose(pose.tip[row], data.site(site).xpos, rtol=0, atol=atol)
        np.testing.assert_allclose(pose.joints[row], anchors, rtol=0, atol=atol)
        dofs = [joint.dofadr[0] for joint in joints]
        np.testing.assert_allclose(pose.jacobian()[row], jacobian[:, dofs], rtol=0, atol=atol)
