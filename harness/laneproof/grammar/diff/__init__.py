"""What a patch to a grammar changes: its language, its findings, and the outputs of past runs."""
