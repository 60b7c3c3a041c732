"""Timing and auditing each cell of a matrix of settings."""
