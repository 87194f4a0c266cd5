"""Replays a track in a batch of simulated robots, each with its own guess at the objects and at what watches them."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from servoloop.core.arrays import Array
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.physics import Physics
from servoloop.sim.scene.objects import Objects
from servoloop.sim.scene.start import sample_start_poses
from servoloop.sim.sensing import sensordata_index
from servoloop.sysid.observer.tracks import Track

FIRST_S = 0.3
"""The objects are taken to lie still for so long at the start of a track."""
SHORTEST_PIECE_S = 1.5
STILL_IN_NOISES, LEAST_NOISE = 4.0, 1e-3
NUDGE_M = 1e-3
LEAST_SLOPE = 0.1


class Replayer:
    """The watchers are the sensors whose readings change as an object is slid over the table, or lifted off it."""

    def __init__(self, model: Model, working: Callable[[], None], threads: int) -> None:
        mj, spec = model.mj, model.robot.spec
        Objects(model)  # It gives their own friction the say in every contact, as in training.
        self._model, self._working, self._threads = model, working, threads
        sourced = np.array([index for index, each in enumerate(spec.sensors) if each.source], dtype=int)
        addresses = np.array([sensordata_index(model, spec.sensors[index]) for index in sourced], dtype=int)
        places = mj.jnt_qposadr[mj.body_jntadr[model.loose_objects()]][:, None] + np.arange(3)  # [object, axis]

        # The objects settle, and then each is moved along each axis in turn.
        physics = Physics(model, 1 + places.size)
        batch, self._first_ticks = physics.batch, round(FIRST_S * spec.rate_hz)
        batch.qpos[:] = model.middle_start()
        held = model.middle_start()[model.moved_qpos_indices()] * spec.positional
        physics.advance(np.tile(held, (len(batch.qpos), physics.queue_length + self._first_ticks, 1)), record=())
        self._at_rest, sensordata = batch.qpos[0].copy(), batch.sensordata
        batch.qpos[1 + np.arange(places.size), places.ravel()] += NUDGE_M
        batch.forward()
        slopes = ((sensordata[1:] - sensordata[0])[:, addresses] / NUDGE_M).reshape(*places.shape, -1)

        is_watcher = np.abs(slopes).max(axis=(0, 1)) > LEAST_SLOPE
        self.watchers, self._addresses = sourced[is_watcher], addresses[is_watcher]
        """Indices among the robot's sensors."""
        self.slopes = slopes[:, :2, is_watcher].reshape(2 * len(places), -1)
        """[slide, watcher]. An object slides along x and along y."""
        self._slides, self._heights = places[:, :2].ravel(), places[:, 2]
        self._read_at_rest = sensordata[0, self._addresses]

    def sees_start(self, track: Track) -> bool:
        return bool(track.is_new[: self._first_ticks, self.watchers].any(axis=0).all())

    def pieces(self, track: Track) -> list[Track]:
        """The track, cut where the objects are seen at rest again. A replay that has strayed starts anew there."""
        spec = self._model.robot.spec
        shortest = round(SHORTEST_PIECE_S * spec.rate_hz)
        tolerance = STILL_IN_NOISES * np.maximum([spec.sensors[index].noise for index in self.watchers], LEAST_NOISE)
        rest_heights, starts = self.beyond_slides(self.first_readings(track)), [0]
        for tick in range(shortest, len(track) - shortest):
            soon = track[tick : tick + self._first_ticks]
            if tick - starts[-1] < shortest or not self.sees_start(soon[:2]):
                continue
            is_still = np.ptp(soon.values[:, self.watchers], axis=0) < tolerance
            is_down = np.abs(self.beyond_slides(self.first_readings(soon)) - rest_heights) < tolerance
            if (is_still & is_down).all():
                starts.append(tick)
        return [track[start:end] for start, end in pairwise([*starts, len(track)])]

    def beyond_slides(self, readings: Array) -> Array:
        """[watcher]: the part of these readings that no sliding of the objects accounts for."""
        return np.asarray(readings - readings @ np.linalg.pinv(self.slopes) @ self.slopes)

    def first_readings(self, track: Track) -> Array:
        """[watcher]: less what they would be with each object at rest in the middle of its start."""
        first = track[: self._first_ticks]
        readings, is_new = first.values[:, self.watchers], first.is_new[:, self.watchers]
        return np.asarray(np.average(readings, 0, is_new) - self._read_at_rest)

    def misses(self, track: Track, params: ModelParams, rng: np.random.Generator) -> Array:
        """[robot, tick, sensor]: simulated less measured, and 0 where there was no new reading.

        Each object starts at rest where its robot's watchers put it. How it is turned is drawn as for training.
        """
        model, spec, robots = self._model, self._model.robot.spec, len(params.delay_s)
        physics = Physics(model, robots, self._threads)
        physics.reset(np.arange(robots), params)
        qpos, encoders = physics.batch.qpos, model.encoder_qpos_indices()
        qpos[:] = sample_start_poses(model, rng, practice=np.zeros(robots, dtype=bool))
        qpos[:, encoders] = (track.values[0] - params.zero_error)[:, spec.encoders]
        physics.batch.qvel[:, model.encoder_dofs()] = (track.values[1] - track.values[0])[spec.encoders] * spec.rate_hz
        unbiased = self.first_readings(track) - params.zero_error[:, self.watchers]
        qpos[:, self._slides] = self._at_rest[self._slides] + unbiased @ np.linalg.pinv(self.slopes)
        qpos[:, self._heights] = self._at_rest[self._heights]

        queued = physics.queue_length
        commands = np.vstack([np.tile(track.commands[0] * spec.positional, (queued - 1, 1)), track.commands])
        simulated, watched = np.zeros((robots, *track.values.shape)), []
        for tick in range(len(track)):
            self._working()
            simulated[:, tick, spec.encoders] = qpos[:, encoders]
            sent = np.tile(commands[tick : tick + queued], (robots, 1, 1))
            watched.append(physics.advance(sent, record=("sensordata",))["sensordata"][..., self._addresses])

        delays_s = [spec.sensors[index].delay_ms / 1000 for index in self.watchers]
        measured_s = spec.period_s * np.arange(len(track))[:, None] - delays_s - track.ages[:, self.watchers]
        substeps = np.rint(np.maximum(measured_s, 0) / model.mj.opt.timestep).astype(int)  # [tick, watcher]
        simulated[..., self.watchers] = np.concatenate(watched, axis=1)[:, substeps, np.arange(len(self.watchers))]
        return np.asarray((simulated + params.zero_error[:, None] - track.values) * track.is_new)
