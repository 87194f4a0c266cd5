"""A stand-in for real hardware: a board and a rig that know things which no learner may."""
