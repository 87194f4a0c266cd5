"""Track: an episode's commands and readings, with a place for every tick, missed ones too."""

from dataclasses import dataclass, fields

import numpy as np

from servoloop.core.arrays import Array, Mask
from servoloop.core.spec import RobotSpec
from servoloop.formats.log_row import Phase
from servoloop.formats.recording import Recording

LONGEST_GAP_S = 0.2
"""After a longer gap in the recording, a new track begins."""


@dataclass(frozen=True)
class Track:
    """Each array is [tick, ...]. A missed tick repeats the one before, but none of its readings is new."""

    rows: Array
    """Of the recording."""
    commands: Array
    """[tick, actuator]: what answered the tick's readings."""
    values: Array
    ages: Array
    is_new: Mask
    """These three are [tick, sensor]."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, ticks: slice) -> "Track":
        return Track(*(getattr(self, each.name)[ticks] for each in fields(self)))


def driven_unaided(spec: RobotSpec, recording: Recording) -> Mask:
    """[row]: all but those in which nothing was sent, or a hand held the robot. Its forces are not in the model."""
    left_out = [Phase.SHADOW, Phase.RESET] if spec.episode.reset_by_hand else [Phase.SHADOW]
    return ~np.isin(recording.column("phase"), left_out)


def latest_rows(rows: Array, ticks: Array, every_tick: Array) -> Array:
    """For each of `every_tick`, the last of `rows` at or before it. `ticks` is the recording's column."""
    return np.asarray(rows[np.searchsorted(ticks[rows], every_tick, side="right") - 1])


def find_tracks(spec: RobotSpec, recording: Recording) -> list[Track]:
    """Each stretch in which the robot was driven, and left to itself."""
    is_driven = driven_unaided(spec, recording)
    shows_last_step = np.append(False, is_driven[:-1] & (np.diff(recording.column("episode")) == 0))
    rows = np.flatnonzero(is_driven | shows_last_step[: len(is_driven)])
    if not len(rows):
        return []
    ticks = recording.column("tick").astype(np.int64)
    gaps = np.diff(ticks[rows])
    is_same_episode = np.diff(recording.column("episode")[rows]) == 0
    follows_on = is_same_episode & (np.diff(rows) == 1) & (gaps > 0) & (gaps <= 1 + LONGEST_GAP_S * spec.rate_hz)

    # A command that was lost left the one before it in force.
    last_arrived = np.maximum.accumulate(np.where(recording.lost_writes(spec), 0, np.arange(len(recording))))
    commands = recording.group("applied", spec.actuator_names)[last_arrived]
    values, ages = recording.group("value", spec.sensor_names), recording.ages(spec)

    tracks = []
    for stretch in np.split(rows, np.flatnonzero(~follows_on) + 1):
        every_tick = np.arange(ticks[stretch[0]], ticks[stretch[-1]] + 1)
        filled = latest_rows(stretch, ticks, every_tick)
        was_read = ticks[filled] == every_tick
        is_new = was_read[:, None] & (ages[filled] < spec.period_s) & np.isfinite(values[filled])
        tracks.append(Track(filled, commands[filled], np.nan_to_num(values[filled]), ages[filled], is_new))
    return tracks
