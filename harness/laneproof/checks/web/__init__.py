"""Parsers of HTML, CSS and JavaScript for the built-in validators. Nothing in a page is run."""
