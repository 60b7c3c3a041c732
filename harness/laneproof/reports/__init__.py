"""Results for people. Each is described once, as a `Report`, which any of the `formats` can show.

A module here describes one kind of result, `sections` holds what several kinds share, and
`folders` finds the report of a stored folder.
"""
