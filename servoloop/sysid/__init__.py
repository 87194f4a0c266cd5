"""System identification: fits a twin to a robot's recorded steps."""
