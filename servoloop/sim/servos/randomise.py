"""Draws what differs between healthy servos: the supply, the trapezoid's limits, load friction and backlash."""

import numpy as np

from servoloop.core.arrays import Array
from servoloop.core.spec.servo_figures import MOST_LOAD_FRICTION
from servoloop.sim.model import Model
from servoloop.sim.model_params import ModelParams
from servoloop.sim.servos.figures import servo_figures

DRAWN = ("volts", "goal_speed", "goal_acceleration", "load_friction", "backlash")


class ServoRandomiser:
    """For a robot with no servos it draws nothing."""

    def __init__(self, model: Model, twin_share: float | None) -> None:
        """`twin_share` is the share of each range that is drawn about a twin's own figure, if there is a twin."""
        figures = servo_figures(model.robot.spec)
        self._actuators = model.servo_actuators()
        self._twin_share = twin_share
        self._model_volts = np.array([each.volts for each in figures])
        self._set_speeds, _, _ = model.servo_settings()
        self._ranges = {
            name: np.array([getattr(each, f"{name}_range") or (np.nan, np.nan) for each in figures]).T for name in DRAWN
        }
        """[2, servo]: the low and high ends, or NaN where there is no range."""

    def vary(self, params: ModelParams, rng: np.random.Generator) -> None:
        """Change a batch's parameters in place."""
        if not self._actuators:
            return
        # A robot's servos share a supply and a firmware, but each has gears of its own.
        supply_draw, speed_draw, acceleration_draw = rng.random((3, len(params.delay_s), 1))
        friction_draws, backlash_draws = rng.random((2, *params.backlash.shape))

        if self._twin_share is None:  # A twin's gains and torque limit hold its own supply already.
            low, high = self._ranges["volts"]
            volts = low * (high / low) ** supply_draw  # Evenly in ratio, as their effects are.
            params.scale_strength(self._actuators, np.nan_to_num(volts / self._model_volts, nan=1.0))
        speeds = self._factor_within("goal_speed", params.goal_speed, speed_draw)
        params.goal_speed = speeds if self._twin_share else np.minimum(speeds, self._set_speeds)
        params.goal_acceleration = self._factor_within("goal_acceleration", params.goal_acceleration, acceleration_draw)
        load_friction = self._amount_within("load_friction", params.load_friction, friction_draws)
        params.load_friction = np.minimum(load_friction, MOST_LOAD_FRICTION)
        params.backlash = self._amount_within("backlash", params.backlash, backlash_draws)

    def _factor_within(self, name: str, present: Array, draws: Array) -> Array:
        """[robot, servo], evenly in ratio. `draws` are from 0 to 1."""
        low, high = self._ranges[name]
        if self._twin_share:
            drawn = present * (high / low) ** (self._twin_share * (draws - 0.5))
        else:
            drawn = low * (high / low) ** draws
        return np.where(np.isnan(low), present, drawn)

    def _amount_within(self, name: str, present: Array, draws: Array) -> Array:
        """The same, evenly in size."""
        low, high = self._ranges[name]
        if self._twin_share:
            drawn = np.maximum(present + (high - low) * self._twin_share * (draws - 0.5), 0.0)
        else:
            drawn = low + (high - low) * draws
        return np.where(np.isnan(low), present, drawn)
