"""Driving one lane through its tasks."""
