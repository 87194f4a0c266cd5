"""The robot's side of fine-tuning."""
