"""The critics with what fits them: V for the on-policy algorithms or a fixed policy, and Q with its replay."""
