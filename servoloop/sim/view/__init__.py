"""Watching a robot: its looks, MuJoCo's viewer, `eval --view` and the mirror of `deploy --view`."""
