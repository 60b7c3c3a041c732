"""What a grammar allows that it should not, each flaw shown by an output that it accepts."""
