"""Draws worn furuta rigs, as the text of a presets file."""

from itertools import product

import numpy as np

CORNERS = list(product((0.001, 0.015), (0.7, 1.5), (10, 30)))
"""The ends of the ranges of the tip's mass, the motor's strength and the delay."""


def draw_presets(count, corners):
    text = "format = 1\n"
    for number in range(count):
        draw = np.random.default_rng(number).uniform
        drawn = draw(0.003, 0.015), draw(0.7, 1.5), draw(10, 30)
        tip_kg, motor, delay_ms = CORNERS[number] if corners else drawn
        text += f"""
[presets.rig{number}]
payload_kg = {{ tip = {tip_kg:.4f} }}
motor = {motor:.2f}
delay_ms = {delay_ms:.0f}
dead_band = {draw(0.1, 0.5):.2f}
friction = {{ arm = {draw(2e-4, 8e-4):.1e} }}
spring = {{ arm = {draw(5e-4, 1.5e-3):.1e} }}
cogging = {{ arm = {{ torque = {draw(1e-4, 5e-4):.1e}, per_turn = 12 }} }}
"""
    return text


def draw_unmodelled_presets(count):
    text = "format = 1\n"
    for number in range(count):
        draw = np.random.default_rng([1, number]).uniform
        text += f"""
[presets.rig{number}]
mass = {{ arm = {draw(0.4, 1.0):.2f} }}
payload_kg = {{ tip = {draw(0.005, 0.015):.4f} }}
motor = {draw(0.75, 1.4):.2f}
delay_ms = {draw(15, 28):.0f}
dead_band = {draw(0.1, 0.5):.2f}
spring = {{ arm = {draw(5e-4, 2.5e-3):.1e} }}
jitter_ms = {draw(5, 12):.0f}
sag = {draw(0.05, 0.2):.2f}
flex = {{ arm = {draw(0.8, 2.0):.2f} }}
play = {{ arm = {draw(0.002, 0.01):.4f} }}
cogging = {{ arm = {{ torque = {draw(3e-4, 1e-3):.1e}, per_turn = 12 }} }}

[presets.rig{number}.rubbing.arm]
stiction = {draw(3e-4, 1e-3):.1e}
stiction_speed = 0.5
forward = {draw(3e-4, 1.2e-3):.1e}
tight = {draw(5e-4, 1.5e-3):.1e}
tight_at = {draw(-0.8, 0.8):.2f}
"""
    return text
