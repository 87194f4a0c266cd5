"""`python -m servoloop`."""

from servoloop.cli import run

run()
