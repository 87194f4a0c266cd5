"""Learning and simulating in several processes."""
