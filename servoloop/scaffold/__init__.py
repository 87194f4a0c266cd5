"""Starts a robot folder from a model, and checks one for mistakes."""
