"""Train a robot in MuJoCo, run it over serial, and keep it learning on the hardware."""
