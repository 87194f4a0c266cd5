"""Sudden stops: braking from within the loop, and the watchdog that stops the robot from outside it."""
