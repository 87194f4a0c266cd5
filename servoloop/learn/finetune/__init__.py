"""The learner's side of fine-tuning on a robot."""
