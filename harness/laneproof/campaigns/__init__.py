"""Work that composes runs."""
