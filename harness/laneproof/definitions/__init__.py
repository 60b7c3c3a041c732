"""Tasks, lanes, grammars and suites: the files that users write, read into frozen values."""
