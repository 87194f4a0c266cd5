"""Poser: poses a model as a real robot's readings show it, for a film or for the mirror."""

import mujoco
import numpy as np

from servoloop.core.arrays import Array
from servoloop.sim.model import Model
from servoloop.sim.view.looks import free_base

FURTHEST_M = 100.0
UNSEEN_S, UNSEEN_OPACITY = 0.5, 0.25
BODY, FRAME, SITE, GEOM, CAMERA = (
    int(getattr(mujoco.mjtObj, f"mjOBJ_{kind}")) for kind in ("BODY", "XBODY", "SITE", "GEOM", "CAMERA")
)


class Poser:
    """What no sensor reads stays at the start pose, and a servo with none is at its goal.

    A free body is where its position sensors say, such as a camera's of a cube. A free base leans as its IMU says. No
    IMU tells where it is or which way it faces, so it stays in one spot on the floor.
    """

    def __init__(self, model: Model) -> None:
        mj, spec = model.mj, model.robot.spec
        self._model, self._data, self._start = model, mujoco.MjData(mj), model.middle_start()
        self._is_unsensed = spec.positional & ~spec.has_sensor
        self._unsensed_qpos = model.moved_qpos_indices()[self._is_unsensed]
        self._encoder_qpos = np.array(model.encoder_qpos_indices(), dtype=int)
        self._base = free_base(mj)

        self._channels: dict[int, dict[int, int]] = {}
        """For each of the model's sensors that the robot has: by axis, the index of the robot's sensor."""
        for index, sensor in enumerate(spec.sensors):
            if sensor.source:
                self._channels.setdefault(model.find("sensor", sensor.source), {})[sensor.axis] = index
        self._up = self._find_up()
        self._tracked = {
            sensor: joint
            for sensor in self._of_type("FRAMEPOS")
            if (joint := _free_joint_carrying(mj, mj.sensor_objtype[sensor], mj.sensor_objid[sensor])) is not None
        }
        """The free joint that each position sensor places."""
        self._opacities = mj.geom_rgba[:, 3].copy()

    def pose(self, reading: Array, commands: Array) -> Array:
        """[nq], from [sensors] values, of which any may be NaN, and the [actuators] commands that were applied."""
        mj, qpos = self._model.mj, self._data.qpos
        qpos[:] = self._start
        qpos[self._unsensed_qpos] = commands[self._is_unsensed]
        qpos[self._encoder_qpos] = reading[list(self._model.robot.spec.encoders)]
        for sensor in self._of_type("JOINTPOS"):
            qpos[mj.jnt_qposadr[mj.sensor_objid[sensor]]] = reading[self._channels[sensor][0]]
        qpos[:] = np.where(np.isfinite(qpos), qpos, self._start)
        if self._base is not None:
            self._lean(self._base, reading)
            self._set_down(self._base)
        for sensor, joint in self._tracked.items():
            self._place(sensor, joint, reading)
        return np.array(qpos)

    def fade_unseen(self, ages: Array) -> dict[str, float]:
        """In the model itself, fade each tracked body whose readings are old, as a cube's are while the jaws hide it.

        `ages` are [sensors]. Returns the age of each faded body's readings, by its name.
        """
        mj, unseen = self._model.mj, {}
        for sensor, joint in self._tracked.items():
            body, age_s = mj.jnt_bodyid[joint], ages[list(self._channels[sensor].values())].max()
            shapes = mj.body_rootid[mj.geom_bodyid] == body
            mj.geom_rgba[shapes, 3] = self._opacities[shapes] * (UNSEEN_OPACITY if age_s > UNSEEN_S else 1.0)
            if age_s > UNSEEN_S:
                unseen[mj.body(body).name] = float(age_s)
        return unseen

    def _of_type(self, kind: str) -> list[int]:
        code = int(getattr(mujoco.mjtSensor, f"mjSENS_{kind}"))
        return [sensor for sensor in self._channels if self._model.mj.sensor_type[sensor] == code]

    def _find_up(self) -> tuple[int, list[int]] | None:
        """A site on the base, and the sensors of the world's up in its frame. Failing those, an accelerometer's."""
        mj = self._model.mj
        of_world = [each for each in self._of_type("FRAMEZAXIS") if mj.sensor_objtype[each] in (BODY, FRAME)]
        sites = {
            each: mj.sensor_refid[each]
            for each in of_world
            if mj.sensor_objid[each] == 0 and mj.sensor_reftype[each] == SITE
        }
        sites |= {each: mj.sensor_objid[each] for each in self._of_type("ACCELEROMETER")}
        for sensor, site in sites.items():
            if len(self._channels[sensor]) == 3 and _free_joint_carrying(mj, SITE, site) == self._base:
                return int(site), [self._channels[sensor][axis] for axis in range(3)]
        return None

    def _lean(self, base: int, reading: Array) -> None:
        """Turn the base, by the shortest way, until the vector that was read points up."""
        if self._up is None:
            return
        mj, data, (site, sensors) = self._model.mj, self._data, self._up
        if not np.isfinite(reading[sensors]).all():
            return
        mujoco.mj_kinematics(mj, data)
        turn = np.empty(4)
        mujoco.mju_quatZ2Vec(turn, data.site_xmat[site].reshape(3, 3) @ reading[sensors])
        orientation = data.qpos[mj.jnt_qposadr[base] + 3 :][:4]
        mujoco.mju_mulQuat(orientation, turn * [1, -1, -1, -1], orientation.copy())

    def _set_down(self, base: int) -> None:
        """Raise or lower the base until the robot's lowest shape touches the floor, if there is one."""
        mj, data = self._model.mj, self._data
        mujoco.mj_kinematics(mj, data)
        shapes = np.flatnonzero(mj.body_rootid[mj.geom_bodyid] == mj.jnt_bodyid[base])
        pairs = [(int(floor), int(shape)) for floor in self._model.floor_geoms() for shape in shapes]
        gaps = [mujoco.mj_geomDistance(mj, data, *pair, FURTHEST_M, None) for pair in pairs]
        data.qpos[mj.jnt_qposadr[base] + 2] -= min(gaps, default=0.0)

    def _place(self, sensor: int, joint: int, reading: Array) -> None:
        """Move the joint until the model's sensor reads as the robot's does."""
        mj, data = self._model.mj, self._data
        mujoco.mj_fwdPosition(mj, data)
        mujoco.mj_sensorPos(mj, data)
        miss = np.zeros(3)
        for axis, index in self._channels[sensor].items():
            miss[axis] = np.nan_to_num(reading[index] - data.sensor(sensor).data[axis])
        if (reference := mj.sensor_refid[sensor]) >= 0:
            frames = {BODY: data.ximat, FRAME: data.xmat, SITE: data.site_xmat, GEOM: data.geom_xmat}
            miss = frames.get(mj.sensor_reftype[sensor], data.cam_xmat)[reference].reshape(3, 3) @ miss
        data.qpos[mj.jnt_qposadr[joint] :][:3] += miss


def _free_joint_carrying(mj: mujoco.MjModel, kind: int, index: int) -> int | None:
    """For a body, a site, a geom or a camera."""
    owners = {SITE: mj.site_bodyid, GEOM: mj.geom_bodyid, CAMERA: mj.cam_bodyid}
    root = mj.body_rootid[owners[kind][index] if kind in owners else index]
    joint = int(mj.body_jntadr[root])
    return joint if joint >= 0 and mj.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_FREE) else None
