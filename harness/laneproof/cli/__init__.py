"""The command line: the only part that prints errors or exits. Commands import their work late."""
