"""The policy file, and the probes by which it checks that a task still observes what it did in training."""
