"""Launching a lane, and making and recording its attempts."""
