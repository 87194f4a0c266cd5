"""RobotSpec: the contents of `robot.toml`, validated."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from servoloop.core.arrays import Array, Mask
from servoloop.core.spec.actuator import Actuator
from servoloop.core.spec.device_rules import check_devices
from servoloop.core.spec.devices import DEFAULT_TIMEOUT_YIELDS, MAIN_BUS, SERVO_BUSES, Bus, DeviceSpec, table_of
from servoloop.core.spec.episode import EpisodeSpec
from servoloop.core.spec.sensor import DEFAULT_MAX_AGE_S, Sensor
from servoloop.core.spec.servo_settings import AssumedServo, servo_kind
from servoloop.core.spec.simulation import Simulation
from servoloop.core.validation import Name, Positive, Table, suggest

MAX_CHANNELS = 48
MAX_DEVICES = 8
MAX_RATE_HZ = 2000
OUTPUT_FULL_SCALE = 32767
MAX_STRIKE_RAD_S, MAX_STRIKE_M_S = 2.0, 1.0


class RobotSpec(Table):
    format: Literal[1]
    name: Name
    """In ASCII. A Link board must give the same."""
    rate_hz: Annotated[Positive, Field(le=MAX_RATE_HZ)]
    bus: Bus = Bus()
    devices: Annotated[dict[Name, DeviceSpec], Field(max_length=MAX_DEVICES)] = Field(default_factory=dict)
    episode: EpisodeSpec
    sensors: Annotated[list[Sensor], Field(min_length=1, max_length=MAX_CHANNELS)]
    actuators: Annotated[list[Actuator], Field(min_length=1, max_length=MAX_CHANNELS // 2)]
    simulation: Simulation = Simulation()
    train: dict[str, Any] = Field(default_factory=dict)
    finetune: dict[str, Any] = Field(default_factory=dict)
    _part_for: str = PrivateAttr(MAIN_BUS)

    @field_validator("actuators")
    @classmethod
    def _grippers_hold(cls, actuators: list[Actuator], earlier: ValidationInfo) -> list[Actuator]:
        buses = {MAIN_BUS: earlier.data.get("bus")} | earlier.data.get("devices", {})
        servo_buses = [name for name, bus in buses.items() if bus and bus.kind in SERVO_BUSES]
        return [each.with_default_grip() if each.device in servo_buses else each for each in actuators]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for names in (self.sensor_names, self.actuator_names):
            if doubled := [name for name in names if [each.lower() for each in names].count(name.lower()) > 1]:
                raise ValueError(f'"{doubled[0]}" is listed twice. Give each its own name.')
        if not self.name.isascii():
            raise ValueError('"name" goes over the wire, so write it in ASCII.')
        swaying = [name for each in self.actuators if each.travel for name in each.travel.sway]
        driven = [each.sensor for each in self.actuators if each.sensor]
        for name in (*driven, *swaying, *self.simulation.randomise.zero_error):
            if name not in self.sensor_names:
                raise ValueError(f'there is no sensor "{name}". {suggest(name, self.sensor_names)}')
        if not self.period_s <= self.episode.hold_s <= self.episode.seconds:
            raise ValueError('"episode.hold_s" must lie between one tick and "episode.seconds".')
        return self

    @model_validator(mode="after")
    def _suits_the_devices(self) -> Self:
        check_devices(self)
        return self

    @cached_property
    def device_names(self) -> tuple[str, ...]:
        return (MAIN_BUS, *self.devices)

    @cached_property
    def buses(self) -> dict[str, Bus]:
        """The serial devices by name, with `[bus]` first."""
        return {MAIN_BUS: self.bus} | {name: each for name, each in self.devices.items() if not each.is_python}

    @cached_property
    def python_devices(self) -> dict[str, DeviceSpec]:
        return {name: each for name, each in self.devices.items() if each.is_python}

    def sensors_on(self, device: str) -> list[int]:
        """The indices of one device's sensors."""
        return [index for index, each in enumerate(self.sensors) if each.device == device]

    def actuators_on(self, device: str) -> list[int]:
        return [index for index, each in enumerate(self.actuators) if each.device == device]

    def part(self, device: str) -> "RobotSpec":
        """The robot as one serial device sees it: that device is `bus`, and has the only sensors and actuators.
        Either list may be empty. It is for that device's driver, and has not been validated as a robot."""
        if not self.devices:
            return self
        sensors = [each.model_copy(update={"device": MAIN_BUS}) for each in self.sensors if each.device == device]
        names = {each.name for each in sensors}
        actuators = []
        for actuator in (each for each in self.actuators if each.device == device):
            # Travel limits are kept for the whole robot, whose sensors they may need.
            own = {"device": MAIN_BUS, "travel": None, "sensor": actuator.sensor if actuator.sensor in names else None}
            actuators.append(actuator.model_copy(update=own))
        part = self._but(bus=self.buses[device], devices={}, sensors=sensors, actuators=actuators)
        part._part_for = device
        return part

    def with_bus(self, device: str, **keys: Any) -> "RobotSpec":
        """The same, but for these keys of one serial device's table."""
        changed = self.buses[device].model_copy(update=keys)
        return self._but(bus=changed) if device == MAIN_BUS else self._but(devices=self.devices | {device: changed})

    def with_actuators(self, actuators: list[Actuator]) -> "RobotSpec":
        return self._but(actuators=actuators)

    def _but(self, **changes: Any) -> "RobotSpec":
        """Unlike `model_copy`, it leaves the cached properties behind."""
        spec = RobotSpec.model_construct(**{key: getattr(self, key) for key in RobotSpec.model_fields} | changes)
        spec._part_for = self._part_for
        return spec

    @property
    def bus_table(self) -> str:
        """The robot file's table that `bus` comes from, for messages."""
        return table_of(self._part_for)

    @property
    def board_names(self) -> tuple[str, ...]:
        """What the Link board on `bus` may call itself: by the robot's name or, in a part, by its device's."""
        return (self.name,) if self._part_for == MAIN_BUS else (self.name, self._part_for)

    @model_validator(mode="after")
    def _servos_take_their_settings(self) -> Self:
        for each, servo in zip(self.actuators, self.assumed_servos, strict=True):
            if servo is None and (each.settings.stated() or self.buses[each.device].settings.stated()):
                raise ValueError(f'"{each.name}" is no Feetech or Dynamixel servo, so it takes no "settings".')
            if servo and servo.i_gain and each.blocked == "hold":
                raise ValueError(f'"{each.name}" holds things, and an "i_gain" would wind it up to full drive. Use 0.')
        return self

    @cached_property
    def assumed_servos(self) -> tuple[AssumedServo | None, ...]:
        """For each actuator, the kind and the settings that the model assumes, or None if it is no bus servo."""
        servos = []
        for each, sensor in zip(self.actuators, self.driven, strict=True):
            bus = self.buses[each.device]
            kind = servo_kind(bus.kind, bus.servo)
            count_worth = self.sensors[sensor].count_worth
            servos.append(AssumedServo.of(kind, count_worth, bus.settings, each.settings) if kind else None)
        return tuple(servos)

    @property
    def period_s(self) -> float:
        return 1 / self.rate_hz

    @property
    def episode_steps(self) -> int:
        return round(self.episode.seconds * self.rate_hz)

    @property
    def hold_steps(self) -> int:
        """For how many steps in a row a success is on target."""
        return round(self.episode.hold_s * self.rate_hz)

    @cached_property
    def sensor_names(self) -> tuple[str, ...]:
        return tuple(sensor.name for sensor in self.sensors)

    @cached_property
    def actuator_names(self) -> tuple[str, ...]:
        return tuple(actuator.name for actuator in self.actuators)

    @cached_property
    def encoders(self) -> list[int]:
        """The indices of the sensors that read a joint's position."""
        return [index for index, sensor in enumerate(self.sensors) if sensor.source is None]

    @cached_property
    def driven(self) -> list[int]:
        """For each actuator, the index of the sensor on its joint, or 0 where it has none."""
        return [self.sensor_names.index(each.sensor) if each.sensor else 0 for each in self.actuators]

    @cached_property
    def drives_with_travel(self) -> tuple[int, ...]:
        """The indices of the actuators that have travel limits."""
        return tuple(index for index, each in enumerate(self.actuators) if each.travel)

    @cached_property
    def positional(self) -> Mask:
        """[actuators]: which are servos, and so are given a position as their goal."""
        return np.array([each.mode == "position" for each in self.actuators], dtype=bool)

    @cached_property
    def has_stance(self) -> bool:
        """Whether it lives as a walker does: a hand puts it down, and its servos take up their `pose` by themselves."""
        return self.episode.reset_by_hand and any(each.pose is not None for each in self.actuators)

    @cached_property
    def has_sensor(self) -> Mask:
        """[actuators]: which have a sensor on their joint. For the others, `driven` means nothing."""
        return np.array([each.sensor is not None for each in self.actuators], dtype=bool)

    @cached_property
    def rest(self) -> Array:
        """[actuators]: where each servo with no sensor is taken to be while it is limp."""
        return np.array([each.rest_position for each in self.actuators])

    @cached_property
    def counted(self) -> Mask:
        """[sensors]: which arrive as counts. The others are a Python device's, and are not rounded."""
        return np.array([each.device not in self.python_devices for each in self.sensors], dtype=bool)

    @cached_property
    def sensor_rates_hz(self) -> Array:
        """[sensors]: how often each measures. It is infinite for one that measures whenever it is read."""
        device_rates = {name: each.rate_hz for name, each in self.python_devices.items()}
        return np.array([each.rate_hz or device_rates.get(each.device) or math.inf for each in self.sensors])

    @cached_property
    def max_age_s(self) -> Array:
        """[sensors]: for how long a Python device may leave each out. It is infinite for a sensor on a bus."""
        limits = np.full(len(self.sensors), math.inf)
        for index in np.flatnonzero(~self.counted):
            sensor = self.sensors[index]
            slowest_s = DEFAULT_TIMEOUT_YIELDS / self.sensor_rates_hz[index]
            default_s = max(DEFAULT_MAX_AGE_S, slowest_s, self.devices[sensor.device].timeout_s)
            limits[index] = sensor.max_age_ms / 1000 if sensor.max_age_ms else default_s
        return limits

    @cached_property
    def per_count(self) -> Array:
        """[sensors]: what one count is worth, sign included. It is never zero, even for a sensor that has no counts."""
        return np.array([sensor.sign * sensor.count_worth for sensor in self.sensors])

    @cached_property
    def per_output(self) -> Array:
        """[actuators]: what one step of the wire's output is worth, sign included.

        That is a share of a drive's supply, a microsecond of a servo's pulse, or a count of a bus servo's sensor.
        """
        drives = [each.sign * (each.supply or 0) / OUTPUT_FULL_SCALE for each in self.actuators]
        pulses = np.array([each.pulse.per_us if each.pulse else 0.0 for each in self.actuators])
        servos = np.where(pulses != 0, pulses, self.per_count[self.driven] if self.sensors else 0.0)
        return np.where(self.positional, servos, drives)

    @cached_property
    def low(self) -> Array:
        """[actuators]: a policy's least action."""
        return np.array([each.action_range[0] for each in self.actuators])

    @cached_property
    def high(self) -> Array:
        return np.array([each.action_range[1] for each in self.actuators])

    def servo_positions(self, values: Array, unsensed: Array) -> Array:
        """[..., actuators]: where each servo's joint is, by [..., sensors] `values`, and zero for each drive.

        A servo with no sensor is taken to be at its entry in `unsensed`.
        """
        sensed = values.take(self.driven, axis=-1) if self.sensors else 0.0
        return np.where(self.positional, np.where(self.has_sensor, sensed, unsensed), 0.0)

    def max_strike(self, index: int) -> float:
        """The highest speed at which that actuator's joint may meet a mechanical stop."""
        travel, unit = self.actuators[index].travel, self.sensors[self.driven[index]].unit
        return (travel and travel.max_strike) or (MAX_STRIKE_M_S if unit == "m" else MAX_STRIKE_RAD_S)

    def quantise(self, values: Array) -> tuple[Array, Array]:
        """[..., sensors] true values as the devices report them: the counts, and the values that those stand for."""
        counts = np.rint(values / self.per_count).astype(np.int64) * self.counted
        return counts, np.where(self.counted, counts * self.per_count, values)

    def to_outputs(self, commands: Array) -> Array:
        """Commands as the wire's integers, rounded toward zero so that no bound is passed."""
        steps = commands / self.per_output
        return np.asarray(np.trunc(steps + np.copysign(1e-6, steps)), dtype=np.int64)
