"""`identify`: fits a Twin to recorded steps, in the way that suits the robot's sensors, and judges it."""

from collections.abc import Callable
from functools import partial

from servoloop.core.robot import Robot
from servoloop.core.twin import Twin
from servoloop.formats.recording import Recording
from servoloop.sim.model import Model
from servoloop.sysid.diagnosis.observer_errors import judge_observed
from servoloop.sysid.diagnosis.window_errors import window_diagnosis
from servoloop.sysid.objects.arm import empty_handed, handles_objects, without_objects, without_unsure_zeros
from servoloop.sysid.objects.search import fit_objects
from servoloop.sysid.observer.fit import fit_with_observer, needs_observer
from servoloop.sysid.window_fit import WindowFit
from servoloop.system.progress import stage


@stage("fitting the twin")
def identify(robot: Robot, recording: Recording, working: Callable[[], None] = lambda: None, threads: int = 1) -> Twin:
    """Fit a twin to these steps, and judge it. `working` is called now and then, and may raise to give up."""
    model = Model.load(robot)
    if handles_objects(model):
        arm = without_objects(model)
        twin = _fit_over_windows(arm, empty_handed(arm, recording), working)
        return fit_objects(model, recording, without_unsure_zeros(arm, twin), working, threads) if twin.fits else twin
    if needs_observer(model):
        refit = partial(fit_with_observer, model, working=working, threads=threads)
        return judge_observed(model, recording, refit(recording), refit, working)
    return _fit_over_windows(model, recording, working)


def _fit_over_windows(model: Model, recording: Recording, working: Callable[[], None]) -> Twin:
    fit = WindowFit(model, recording, working)
    diagnosis = window_diagnosis(model, lambda other: WindowFit(model, other, working).rough_twin(), working)
    return diagnosis.judge(recording, fit.twin(), fit.rough_twin())
