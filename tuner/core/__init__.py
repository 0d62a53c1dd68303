"""Frozen values, protocols, events and errors that every other package shares."""
