"""Writes a profile, the saved result of a tune, as a script or another program's configuration."""
