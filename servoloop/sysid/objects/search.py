"""Finds where a camera's zero lies, and each object's mass and friction, by trying many guesses.

A push or a grasp turns on a millimetre, and on how the object lay, which no sensor tells. So the misses have no slope
to follow. Each round draws guesses, replays the recorded tracks with them, and keeps the best of all rounds so far.
The next round draws about those. This is approximate Bayesian computation, with adaptive importance sampling.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sim.parameters import USUAL_OFFSETS, make_params, object_parameters, sensor_parameters, twin_parameters
from servoloop.sysid.objects.replay import LEAST_NOISE, Replayer
from servoloop.sysid.observer.tracks import Track, find_tracks
from servoloop.system.progress import counted

FITTED_S, SHORTEST_S = 35.0, 1.0
"""Of all the tracks together, and of each."""
ROUNDS, MOST_GUESSES, SIMULATED_S = 4, 256, 18_000.0
"""A round has fewer guesses where all of them together would take more simulated time than this."""
KEPT, AS_GOOD = 32, 1.2
"""The estimate rests on so many of the best guesses, and on all whose log-likelihood is this near to the best."""
FIRST_READINGS, SLIGHT_MOVE_M, LEAST_LOG_RATIO, MOVE_SAMPLES = 4, 0.005, 0.25, 6
"""Moves are measured from the mean of the first readings. Together they count as so many samples."""
WIDENING = 1.3
"""Each round draws this much more widely than that estimate."""
SLIDE_BANDWIDTH, OTHER_BANDWIDTH = 0.25, 0.8
"""In the round's standard deviations: guesses this near each other share their results. The place matters most."""
LUCKIEST = 12
"""In each piece of a track, so many of the best results count alike, so that no lucky one decides."""
LEAST_OFFSET_SHARE = 1 / 8
"""Of its prior: an offset is no surer than this, since the joints' zeros and the object's size have a part in it."""


@dataclass(frozen=True)
class _Normal:
    """Over the unknowns, in priors: how far each object's readings are off along x and y, and then its parameters."""

    mean: Array
    std: Array

    def log_density(self, guesses: Array) -> Array:
        return np.asarray(-0.5 * np.sum(((guesses - self.mean) / self.std) ** 2, axis=1) - np.log(self.std).sum())


def fit_objects(model: Model, recording: Recording, arm: Twin, working: Callable[[], None], threads: int) -> Twin:
    """The arm's twin, with values for the objects and their watchers too, if a track starts with them in sight."""
    spec, replayer = model.robot.spec, Replayer(model, working, threads)
    tracks = _newest_tracks(model, recording, replayer)
    if not (tracks and len(replayer.watchers)):
        return arm
    by_name = {each.name: each for each in sensor_parameters(model)}
    offsets = [by_name[f"offset.{spec.sensor_names[index]}"] for index in replayer.watchers]
    of_objects = object_parameters(model)
    fitted = offsets + of_objects

    # An object at rest is at a known height. So what no slide accounts for in its first readings is an offset.
    first_readings = np.median([replayer.first_readings(each) for each in tracks], axis=0)
    known = np.zeros(len(fitted))
    known[: len(offsets)] = replayer.beyond_slides(first_readings)
    slides = len(replayer.slopes)
    per_prior = np.zeros((slides + len(of_objects), len(fitted)))  # [unknown, fitted]
    per_prior[:slides, : len(offsets)] = USUAL_OFFSETS["m"] * replayer.slopes
    per_prior[slides:, len(offsets) :] = np.diag([each.prior for each in of_objects])

    pieces = [piece for track in tracks for piece in replayer.pieces(track)]
    rng, parameters = np.random.default_rng(0), twin_parameters(model, arm) + fitted

    def log_likelihoods(guesses: Array) -> Array:
        """[guess, piece]"""
        values = np.hstack([np.tile(list(arm.values.values()), (len(guesses), 1)), known + guesses @ per_prior])
        params = make_params(model, parameters, values)
        replays = ((each, replayer.misses(each, params, rng)) for each in pieces)
        return np.column_stack([_of_misses(model, *each) + _of_moves(replayer.watchers, *each) for each in replays])

    bandwidths = np.repeat([SLIDE_BANDWIDTH, OTHER_BANDWIDTH], [slides, len(of_objects)])
    count = min(MOST_GUESSES, round(SIMULATED_S * spec.rate_hz / (ROUNDS * sum(map(len, tracks)))))
    found = _sample(log_likelihoods, bandwidths, count, rng)
    least_std = [LEAST_OFFSET_SHARE * each.prior for each in offsets] + [0.0] * len(of_objects)
    covariance = np.pad(np.reshape(arm.covariance, (len(arm.values),) * 2), (0, len(fitted)))
    covariance[-len(fitted) :, -len(fitted) :] = per_prior.T * found.std**2 @ per_prior + np.diag(least_std) ** 2
    values = {each.name: float(value) for each, value in zip(fitted, known + found.mean @ per_prior, strict=True)}
    priors = arm.priors + [each.prior for each in fitted]
    return arm.model_copy(update={"values": arm.values | values, "priors": priors, "covariance": covariance.tolist()})


def _newest_tracks(model: Model, recording: Recording, replayer: Replayer) -> list[Track]:
    spec = model.robot.spec
    ticks_left, tracks = round(FITTED_S * spec.rate_hz), []
    for whole in reversed(find_tracks(spec, recording)):
        track = whole[:ticks_left]
        if len(track) >= SHORTEST_S * spec.rate_hz and replayer.sees_start(track):
            tracks.append(track)
            ticks_left -= len(track)
    return tracks


def _of_misses(model: Model, track: Track, misses: Array) -> Array:
    """[guess] log-likelihoods, from [guess, tick, sensor] misses. Each sensor is one sample of an unknown error."""
    sensors = model.robot.spec.sensors
    noise = np.array([max(each.count_worth, each.noise, LEAST_NOISE) for each in sensors])
    mean_squares = np.sum(misses**2, axis=1) / np.maximum(track.is_new.sum(axis=0), 1)
    return np.asarray(np.nan_to_num(-0.5 * np.log(mean_squares + noise**2).sum(axis=1), nan=-np.inf))


def _of_moves(watchers: Array, track: Track, misses: Array) -> Array:
    """The same, by how far the objects have moved, in any direction.

    By its misses alone, a guess that never touches them would beat one that knocks them a little askew.
    """
    is_seen = track.is_new[:, watchers].all(axis=1)
    if not is_seen.any():
        return np.zeros(len(misses))
    real = track.values[is_seen][:, watchers]
    simulated = real + misses[:, is_seen][..., watchers]
    real_moves = np.linalg.norm(real - real[:FIRST_READINGS].mean(axis=0), axis=1)
    simulated_moves = np.linalg.norm(simulated - simulated[:, :1], axis=2)
    log_ratios = np.log(np.hypot(real_moves, SLIGHT_MOVE_M) / np.hypot(simulated_moves, SLIGHT_MOVE_M))
    return np.asarray(-MOVE_SAMPLES / 2 * np.log(np.mean(log_ratios**2, axis=1) + LEAST_LOG_RATIO**2))


def _sample(
    log_likelihoods: Callable[[Array], Array], bandwidths: Array, count: int, rng: np.random.Generator
) -> _Normal:
    """What is known of the unknowns after all the rounds, each of `count` guesses. `bandwidths` are [unknown]."""
    prior = found = _Normal(np.zeros_like(bandwidths), np.ones_like(bandwidths))
    proposals, drawn, results = [], [], []
    for _ in counted(range(ROUNDS)):
        proposals.append(proposal := _Normal(found.mean, WIDENING * found.std))
        drawn.append(proposal.mean + proposal.std * rng.standard_normal((count, len(bandwidths))))
        results.append(log_likelihoods(drawn[-1]))

        guesses = np.vstack(drawn)
        scores = _shared_with_neighbours(guesses / (bandwidths * proposal.std), np.vstack(results)).sum(axis=1)
        kept = guesses[scores >= min(np.sort(scores)[-KEPT], scores.max() - AS_GOOD)]
        log_weights = prior.log_density(kept) - np.logaddexp.reduce([each.log_density(kept) for each in proposals])
        weights = np.exp(np.minimum(log_weights - np.quantile(log_weights, 0.75), 0.0))  # So that no few outweigh all.
        mean = np.average(kept, 0, weights)
        found = _Normal(mean, np.sqrt(np.average((kept - mean) ** 2, 0, weights)))
    return found


def _shared_with_neighbours(places: Array, log_likelihoods: Array) -> Array:
    """[guess, piece]. A guess met only one way in which the objects may have lain, and its neighbours met others."""
    capped = np.minimum(log_likelihoods, np.sort(log_likelihoods, axis=0)[-LUCKIEST])
    likelihoods = np.exp(capped - capped.max(axis=0))
    nearness = np.exp(-0.5 * np.sum((places[:, None] - places) ** 2, axis=2))
    return np.asarray(np.log(nearness @ likelihoods / (1 + nearness.sum(axis=1, keepdims=True)) + 1e-300))
