"""Tasks, lanes and suites: what users write, and the frozen values that it resolves to."""
