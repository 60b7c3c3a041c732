"""The evidence of a run, and the folder that keeps it."""
