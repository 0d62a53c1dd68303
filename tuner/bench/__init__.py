"""Launches a real llama-server with a given config, and measures it."""
