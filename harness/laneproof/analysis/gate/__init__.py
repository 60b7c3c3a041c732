"""Whether a campaign's evidence meets its policy: a pure function of the stored files."""
