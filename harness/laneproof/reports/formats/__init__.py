"""A report as HTML, Markdown, JUnit XML or CSV. In each, whatever it quotes stays text."""
