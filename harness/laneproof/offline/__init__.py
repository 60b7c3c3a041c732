"""The commands that need no engine: they read saved outputs, stored runs and suites."""
