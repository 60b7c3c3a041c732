"""Sweeps: a grid of lanes, timed, audited and ranked."""
