"""Judges a twin, and looks for the mistake that keeps it from explaining its recording.

A twin fails in either of two ways. Some sensor's errors are too large a share of its motion. Or the recording is
explained clearly better once a mistake in it is undone, which shows even where the fit has bent to hide the mistake.
Each guess is screened with the model as it stands, which is cheap. Only the most promising are fitted anew.

A gain is the logarithm of how many times smaller the errors have become, summed over the sensors.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.errors import InputError
from servoloop.core.spec import RobotSpec
from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.parameters import OBSTACLE_KINDS
from servoloop.sysid.diagnosis.errors import SLIGHT, ChannelErrors, grippers, unexplained_sensors
from servoloop.sysid.diagnosis.guesses import all_guesses, brings_servos_into_range, servo_flips, shows_only_in_gravity
from servoloop.sysid.diagnosis.mistakes import (
    FlippedSign,
    Mistake,
    Swapped,
    UnrelatedCommands,
    WrongClock,
    WrongUnits,
    listed,
)
from servoloop.sysid.diagnosis.signals import Signals
from servoloop.system.progress import counted, stage

Score = Callable[[Recording, Twin], ChannelErrors]
"""The errors of a twin on a recording. It reads no more of the twin than its `values`."""

# Screening
SUSPECT_SHARE = 0.06
"""Every guess is tried if some sensor's errors are over this share of its motion."""
SUSPECT_PRIORS = 3.5
"""Otherwise the gross ones are, if some parameter has moved further than this. Flipped servos always are."""
DRIVE_STRENGTHS = (0.5, 1.2)
"""With a motor twice too strong, the right commands would predict no better than none."""
FACTOR_PENALTY = 0.15
"""Of the logarithm of a factor on commands. Where the model's motor is wrong, smaller commands always gain a little."""
SHAPE_KINDS = ("mass", "spread", "centre_x", "centre_y", "centre_z", "spring", "offset")
PROMISING_GAIN = math.log(1.25)
REFINED_GUESSES = 3
REFINING_STEPS = (1.0, 0.5, 0.25, 0.125)

# Fitting anew
MOST_REFITS = 3
COMMON_SHARE = 0.15
"""Flips and swaps are common. They are fitted first, if they gain this share of what the best guess does."""
CLEAR_GAIN = math.log(1.7)
CLEAR_GAIN_OF_ONE = math.log(1.4)
"""Some one sensor must gain this much: small gains on many may be chance."""
DECISIVE_GAIN = math.log(4)
AS_GOOD = -math.log(1.15)
CLEAR_STRAIN = 15.0
"""A fit that is only as good wins too, if its strain is less by this much, and by half."""
STRAIN_PER_GAIN = 100.0
"""How the two are weighed, between mistakes that have both been confirmed."""

# Naming
TIE = 0.03
MOST_MISTAKES = 3
MOST_NAMED = 4


@dataclass(frozen=True)
class _Fit:
    signals: Signals
    twin: Twin
    errors: ChannelErrors

    def in_priors(self) -> dict[str, float]:
        """How far each fitted parameter has moved from the model."""
        pairs = zip(self.twin.values.items(), self.twin.priors, strict=True)
        moves = {name: abs(value) / prior for (name, value), prior in pairs}
        return {name: move for name, move in moves.items() if name.partition(".")[0] not in OBSTACLE_KINDS}

    def strain(self) -> float:
        """How unlikely the twin's values were beforehand, as their sum of squares in priors."""
        return sum(each**2 for each in self.in_priors().values())


@dataclass(frozen=True)
class Diagnosis:
    """It works with any way of fitting and predicting. An InputError from either rules a guess out."""

    spec: RobotSpec
    score: Score
    screen: Score
    """Like `score`, which will do, but it is called for each of up to a few hundred guesses."""
    refit: Callable[[Recording], Twin]
    """A quick fit, with no verdict. It is called for a few guesses at the most, and seldom if all is well."""
    working: Callable[[], None] = lambda: None
    """Called now and then. It may raise to give up."""
    only: list[Mistake] | None = None
    """The guesses to try, in place of all that the recording suggests."""

    @stage("checking that it explains the recording")
    def judge(self, recording: Recording, twin: Twin, quick_twin: Twin | None = None) -> Twin:
        """The twin, with `fits` and `cause` filled in. Give `quick_twin` if `refit` would find another than `twin`."""
        spec, signals = self.spec, Signals.of(self.spec, recording)
        judged = self._scored(signals, twin)
        fit = self._scored(signals, quick_twin) if quick_twin else judged
        found: list[str] = []
        # Once a mistake is found, another is looked for only if the fit is still poor.
        while len(found) < MOST_MISTAKES and (not found or unexplained_sensors(spec, fit.errors)):
            if not (better := self._undo_one_mistake(fit)):
                break
            words, fit = better
            found.append(words)

        if found:
            cause = "; and ".join(found)
            if left := list(unexplained_sensors(spec, fit.errors))[:MOST_NAMED]:
                cause += f"; and something else is wrong with {listed(left)}"
        elif unexplained_sensors(spec, judged.errors):
            cause = self._describe_failure(judged)
        else:
            return twin
        return twin.model_copy(update={"fits": False, "cause": f"{cause}."})

    def _scored(self, signals: Signals, twin: Twin) -> _Fit:
        return _Fit(signals, twin, self.score(signals.recording(self.spec), twin))

    def _is_suspect(self, fit: _Fit) -> bool:
        moves = [move for name, move in fit.in_priors().items() if not name.startswith("mass.")]  # Loads are common.
        is_strained = max(moves, default=0.0) > SUSPECT_PRIORS
        return is_strained or bool(unexplained_sensors(self.spec, fit.errors, above=SUSPECT_SHARE))

    def _undo_one_mistake(self, fit: _Fit) -> tuple[str, _Fit] | None:
        """The likeliest mistake in words, and the fit without it. None if undoing none makes the fit clearly better."""
        gains = self._screen(fit)
        confirmed = []
        for mistake in _worth_a_refit(gains):
            if refitted := self._confirm(fit, mistake):
                confirmed.append((*refitted, mistake))
                if not self._is_suspect(refitted[1]) and not isinstance(mistake, UnrelatedCommands):
                    break
        if not confirmed:
            return None
        _, better, best = max(confirmed, key=lambda each: each[0])
        # Some cannot be told apart: with one joint and one motor, either sign may be the flipped one.
        rivals = [each for each in gains if type(each) is type(best) and each.channels != best.channels]
        alike = [each for each in rivals if gains[each] > (1 - TIE) * gains[best]]
        words = ", or else ".join(each.in_words(self.spec) for each in [best, *alike[:1]])
        return f"{words} ({best.advice})", better

    def _screen(self, fit: _Fit) -> dict[Mistake, float]:
        """The gain of each guess, with no new fit."""
        spec = self.spec
        suspects = [spec.sensor_names.index(name) for name in unexplained_sensors(spec, fit.errors, above=-1.0)]
        suspects += sorted(grippers(spec))
        guesses = self.only or (
            all_guesses(spec, fit.signals, suspects) if self._is_suspect(fit) else servo_flips(spec)
        )
        if not unexplained_sensors(spec, fit.errors, above=SUSPECT_SHARE):
            guesses = [each for each in guesses if each.is_gross]
        predictors = _predictors(spec, fit.twin)
        has_sound_servos = not unexplained_sensors(spec, fit.errors)

        def errors_of(signals: Signals, predictor: str) -> ChannelErrors:
            recording = signals.recording(spec)
            tried = [self.screen(recording, each) for each in predictors[predictor]]
            return min(tried, key=lambda each: each.typical(spec)[0].sum())

        errors_before = cache(partial(errors_of, fit.signals))

        def gain_of(mistake: Mistake) -> float:
            self.working()
            used = list(predictors) if has_sound_servos and shows_only_in_gravity(spec, mistake) else ["model"]
            undone = mistake.undo(fit.signals, spec)
            try:
                gains = [self._gains(errors_before(each), errors_of(undone, each), mistake) for each in used]
            except InputError:
                return -math.inf
            gain = max(float(each.sum()) for each in gains)
            if isinstance(mistake, WrongUnits) and not mistake.channels.sensors:
                gain -= FACTOR_PENALTY * max(0.0, math.log(mistake.factor))
            return gain + DECISIVE_GAIN * brings_servos_into_range(spec, fit.signals, mistake)

        gains = {each: gain_of(each) for each in counted(guesses)}
        for guess in sorted(gains, key=gains.__getitem__, reverse=True)[:REFINED_GUESSES]:
            if gains[guess] > PROMISING_GAIN / 2:
                best, most = guess, gains.pop(guess)
                for step in REFINING_STEPS:
                    tried = {best: most} | {each: gain_of(each) for each in best.nearby(step)}
                    best, most = max(tried.items(), key=lambda pair: pair[1])
                gains[best] = most
        return gains

    def _confirm(self, fit: _Fit, mistake: Mistake) -> tuple[float, _Fit] | None:
        """If the fit without the mistake is clearly better: by how much, and that fit."""
        signals = mistake.undo(fit.signals, self.spec)
        try:
            other = self._scored(signals, self.refit(signals.recording(self.spec)))
        except InputError:
            return None
        gains = self._gains(fit.errors, other.errors, mistake)
        failed, still_fail = (len(unexplained_sensors(self.spec, each.errors)) for each in (fit, other))
        if still_fail >= max(failed, 1) and gains.max() < DECISIVE_GAIN:
            return None  # Of two ways to fit nonsense, one is always the better.
        predicts_better = gains.sum() > CLEAR_GAIN and gains.max() > CLEAR_GAIN_OF_ONE
        is_less_strained = other.strain() < min(fit.strain() - CLEAR_STRAIN, fit.strain() / 2)
        is_likelier = isinstance(mistake, UnrelatedCommands) or (mistake.is_gross and is_less_strained)
        if predicts_better or (is_likelier and gains.sum() > AS_GOOD):
            return float(gains.sum()) - other.strain() / STRAIN_PER_GAIN, other
        return None

    def _gains(self, before: ChannelErrors, after: ChannelErrors, mistake: Mistake) -> Array:
        """[channel]. The lesser of two: in the recording's units, and as a share of the motion. Rescaling helps one."""
        if not len(after.error):
            return np.full(len(before.sensors), -np.inf)
        error_before, motion_before = before.typical(self.spec)
        error_after, motion_after = after.typical(self.spec)
        in_own_units = error_before - error_after
        as_share = in_own_units - (motion_before - motion_after)
        if isinstance(mistake, WrongUnits):
            in_own_units = in_own_units - math.log(mistake.factor) * np.isin(before.sensors, mistake.channels.sensors)
        if isinstance(mistake, WrongClock):  # In a slower recording a window sees less, and any error has less time.
            as_share = as_share + min(0.0, math.log(mistake.factor))
        return min(in_own_units, as_share, key=np.sum)

    def _describe_failure(self, fit: _Fit) -> str:
        """For a twin that fails, though no mistake was found."""
        spec, signals = self.spec, fit.signals
        shares = unexplained_sensors(spec, fit.errors)
        names, worst = list(shares)[:MOST_NAMED], next(iter(shares))
        sensor = spec.sensor_names.index(worst)
        if np.ptp(signals.values[:, sensor]) < SLIGHT[spec.sensors[sensor].unit]:
            return (
                f"{worst} stands still where it should move (check that it has power, is free, and is read in SI units)"
            )

        backwards = self._scored(replace(signals, commands=signals.commands[::-1]), fit.twin)
        channel = list(fit.errors.sensors).index(sensor)
        errors = [each.errors.typical(spec)[0][channel] for each in (fit, backwards)]
        if np.ptp(signals.commands, axis=0).any() and errors[1] - errors[0] < CLEAR_GAIN_OF_ONE:
            return f"the commands are unrelated to the motion of {listed(names)} ({UnrelatedCommands.advice})"
        return (
            f"the twin misses {listed(names)} by {'up to ' * (len(names) > 1)}{shares[worst]:.0%} of the motion, and "
            "no sign, swap, unit, zero or delay explains it (check that the model is of this robot, and that nothing "
            "touched it)"
        )


def _predictors(spec: RobotSpec, twin: Twin) -> dict[str, list[Twin]]:
    """What guesses are screened with. Of each list, the one that predicts best counts.

    Real servos differ from their model by more than gravity bends them, and would hide what only gravity tells. So
    there the twin's servos are tried too, on the model's bodies: whole, and only in what they all share.
    """
    drives = [f"motor.{each.name}" for each in spec.actuators if each.mode == "drive"]
    values = {
        "model": [dict.fromkeys(drives, math.log(each)) for each in (DRIVE_STRENGTHS if drives else (1.0,))],
        "servos": [{name: value for name, value in twin.values.items() if name.partition(".")[0] not in SHAPE_KINDS}],
        "shared": [{name: value for name, value in twin.values.items() if "." not in name}],
    }
    return {name: [twin.model_copy(update={"values": each}) for each in values[name]] for name in values}


def _worth_a_refit(gains: dict[Mistake, float]) -> list[Mistake]:
    """The best promising guess of each kind, in the order in which to fit them."""
    # Leaving out unrelated commands takes away only half of the squared error: the true ones are still missing.
    least = {each: PROMISING_GAIN / 2 if isinstance(each, UnrelatedCommands) else PROMISING_GAIN for each in gains}
    ranked = sorted((each for each in gains if gains[each] > least[each]), key=gains.__getitem__)
    best_of_kind = {type(each): each for each in ranked}.values()

    def urgency(mistake: Mistake) -> tuple[bool, float]:
        is_common = isinstance(mistake, FlippedSign | Swapped) and gains[mistake] > COMMON_SHARE * gains[ranked[-1]]
        return is_common, gains[mistake]

    return sorted(best_of_kind, key=urgency, reverse=True)[:MOST_REFITS]
