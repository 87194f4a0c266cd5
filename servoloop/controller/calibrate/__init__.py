"""What `calibrate` does with a robot."""
