"""Decides what to measure, and what the measurements show.

It knows nothing of processes, HTTP or llama-server's flags.
"""
