"""Reads a user's command, script or configuration file into the baseline: the command to beat."""
