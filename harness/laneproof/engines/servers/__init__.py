"""Engines behind HTTP: the transport, a server's life, and a dialect for each kind."""
