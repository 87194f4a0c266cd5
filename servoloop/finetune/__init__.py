"""Learning on the robot. The schedule runs beside the loop, and the learner in a process of its own."""
