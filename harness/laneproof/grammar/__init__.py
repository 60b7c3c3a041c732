"""Regex and JSON Schema grammars: matching outputs, lint, diff, and translation to GBNF."""
