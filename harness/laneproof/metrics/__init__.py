"""A run's figures: speed, pass rates and hash stability, computed from its stored attempts."""
