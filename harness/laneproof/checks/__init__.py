"""Judging an output: the checks that always run, and the protocol of a task's validators."""
