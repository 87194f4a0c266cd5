"""The training loop that every algorithm shares, and its checkpoints."""
