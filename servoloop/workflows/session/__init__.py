"""What surrounds the loop while a command has the robot."""
