"""Feetech and Dynamixel position servos on a shared bus."""
