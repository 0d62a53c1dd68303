"""Turns workload files into requests."""
