"""Puts a periodic `retune` into the machine's own scheduler."""
