"""The ways in which the learner's process learns from the robot's steps."""
