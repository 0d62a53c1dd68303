"""Decides what to measure and what the measurements show. No processes, HTTP or flags."""
