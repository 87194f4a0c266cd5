"""The actor, the critics, and the scaling of their inputs."""
