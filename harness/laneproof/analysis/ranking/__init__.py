"""Ranking a sweep's cells, from its folder alone."""
