"""Checks predictions of VRAM against the twin's own count."""
