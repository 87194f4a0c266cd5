"""With what only Linux has taken away, the emulator runs and helpers end. The stops are tested beside Linux's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import serial

from servoloop.hardware import serial_wire
from tests.support.commands import child_environment, child_of, has_ended, wait_for

pytestmark = pytest.mark.usefixtures("on_macos")

HOG = "def stream():\n    open('hogging', 'w').close()\n    yield sum(range(10**15))\n"
WITH_SENSOR = """
import time
from servoloop.system.child import Child
from servoloop.system.ipc.memory import memory_file

memory = memory_file("samples")
arguments = ("hog.py", "stream", "[]", "[]", str(memory))
child = Child("sensor", "servoloop.hardware.sensors.stream_process", *arguments, shares=(memory,))
time.sleep(100)
"""


def test_the_emulator_serves_its_port(cli):
    """With no real-time priority it may be slow on a busy computer, so it is asked with patience."""
    emulator = cli.start("emulate", "so101")
    with serial.Serial(json.loads(emulator.stdout.readline())["port"], 1_000_000, timeout=10) as port:
        port.write(bytes.fromhex("ffff 01 02 01 fb"))  # Feetech's ping, to servo 1.
        assert port.read(6) == bytes.fromhex("ffff 01 02 00 fc")


def test_a_sensor_that_never_lets_go_of_the_interpreter_ends_with_a_killed_loop():
    Path("hog.py").write_text(HOG)
    with subprocess.Popen([sys.executable, "-c", WITH_SENSOR], env=child_environment()) as loop:
        try:
            wait_for(Path("hogging").exists)
            sensor = child_of(loop, "stream_process")
        finally:
            loop.kill()
    wait_for(lambda: has_ended(sensor), within_s=10)


def test_a_program_whose_suspension_could_not_be_seen_is_refused():
    program = "import os; from servoloop.system.ipc.suspension import SuspensionWatch; SuspensionWatch(os.getpid())"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, env=child_environment() | {"PATH": ""})
    assert b"InputError: neither /proc nor `ps`" in done.stderr


@pytest.mark.parametrize(
    ("port", "baud", "asked"),
    [("/dev/ttys004", 10**6, 230_400), ("/dev/ttys004", 57_600, 57_600), ("/dev/tty.usbmodem1", 10**6, 10**6)],
)
def test_only_a_pseudo_terminal_is_spared_an_unusual_baud_rate(monkeypatch, port, baud, asked):
    def refuse(_port, baud, **_):
        raise ValueError(f"asked for {baud}")

    monkeypatch.delattr("termios.B1000000")
    monkeypatch.setattr("serial.Serial", refuse)
    with pytest.raises(Exception, match=rf"asked for {asked}\)"):
        serial_wire.SerialWire(port, baud)
