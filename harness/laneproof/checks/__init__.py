"""Checking an output: the checker, and the protocol of a task's validators.

`corruption` holds the checks that always run; `web` parses HTML, CSS and JavaScript for validators.
"""
