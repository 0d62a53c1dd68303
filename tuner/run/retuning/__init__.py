"""Finds what changed since a tune, and tunes again with its answer as the baseline."""
