"""The commands that need no robot."""
