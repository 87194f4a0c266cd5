"""`emulate`: serves a robot's wire protocol on a pseudo-terminal."""

import json
import signal
import sys
from pathlib import Path
from typing import NoReturn, cast

from servoloop.controller.status import StatusLine
from servoloop.core.errors import Interrupted
from servoloop.core.validation import Seed, Share, Table, merge, user_layers
from servoloop.emulator.line import build_line
from servoloop.emulator.preset import load_preset
from servoloop.emulator.server import PtyServer
from servoloop.robots import find_robot
from servoloop.system.realtime import real_time_priority
from servoloop.system.signals import deferred_signals


class EmulateSettings(Table):
    damage: Share
    seed: Seed = 0


def run_emulate(
    name: str | Path, preset_name: str | None, damage: float | None, seed: int | None, as_json: bool
) -> NoReturn:
    """SIGUSR1 presses the stop switch or drops the servos' power, and SIGUSR2 cuts or mends the link."""
    robot = find_robot(name)
    preset = load_preset(robot, preset_name)
    flags = user_layers(None, {"damage": damage, "seed": seed})
    settings = merge(EmulateSettings, [("the preset", {"damage": preset.link.damage}), *flags])
    status = StatusLine()
    faults = preset.link.model_copy(update={"damage": settings.damage})
    line = build_line(robot, preset.model_copy(update={"link": faults}), settings.seed, status.say)
    server = PtyServer(line)
    with deferred_signals() as stop, deferred_signals((signal.SIGUSR1, signal.SIGUSR2)) as order, real_time_priority():

        def obey() -> bool:
            """Act on a signal that has come. True if it is time to stop."""
            number = order.number
            order.number = None
            if number == signal.SIGUSR1:
                line.board.press_stop_switch()
            elif number == signal.SIGUSR2:
                line.cut = not line.cut
            return stop.number is not None

        sys.stdout.write(f"{json.dumps({'port': server.port}) if as_json else server.port}\n")
        sys.stdout.flush()
        try:
            server.serve(until=obey)
        finally:
            status.close()
    raise Interrupted(cast(int, stop.number))
