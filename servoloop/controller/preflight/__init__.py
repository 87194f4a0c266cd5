"""Checks that come before a policy acts: zeros, wiring and the start pose."""
