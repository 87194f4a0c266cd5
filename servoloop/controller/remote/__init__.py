"""Driving a robot whose loop runs on another computer, for `--via`."""
