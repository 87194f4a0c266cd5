"""The critics with what fits them: V for the on-policy algorithms, and Q with its targets and replay."""
