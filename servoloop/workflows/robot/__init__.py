"""The commands that open a robot's port."""
