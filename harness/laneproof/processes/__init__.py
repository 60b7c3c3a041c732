"""Child processes: starting, calling and stopping them, and keeping their logs and peak memory."""
