"""Turns a profile, the saved result of a tune, into a web page or a table for a forum."""
