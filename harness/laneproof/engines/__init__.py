"""Inference engines behind one protocol: starting them, checking them and fingerprinting them.

An engine runs in a worker process (`worker_engine`) or behind HTTP (`server_engine`, with a
`dialect` for each kind of server). `launch` holds what each one registers.
"""
