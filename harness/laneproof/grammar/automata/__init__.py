"""Regular languages as automata over code points, with the Unicode classes of `regex`."""
