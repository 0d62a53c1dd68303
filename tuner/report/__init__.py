"""Turns a profile into something to share: a web page, or a table for a forum."""
