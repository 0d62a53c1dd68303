"""Finds what changed since a tune, and tunes again with its recommended command as the baseline."""
