"""Checking a running server against a baseline, round after round, with no reference loaded."""
