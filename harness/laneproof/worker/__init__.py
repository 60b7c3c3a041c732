"""What runs under a lane's own Python, where laneproof is not installed.

These modules import only each other (relatively), the standard library and their engine, and
keep to Python 3.10. The harness imports the wire format from here, never the reverse.
"""
