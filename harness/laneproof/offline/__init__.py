"""Commands that need no engine: check, recheck, list, and two runs side by side."""
