"""Twins of arms that handle loose objects, whose every touch can go one way or another."""
