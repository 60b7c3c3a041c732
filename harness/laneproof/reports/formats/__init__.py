"""A report in the terminal, HTML, Markdown, JUnit XML or CSV. In each, quoted text stays text."""
