"""Reads a user's command, script or configuration file into the baseline of a tune."""
