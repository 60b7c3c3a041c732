"""What a grammar accepts."""
