"""Turns a workload, the user's prompts or a built-in set, into the requests that a tune times."""
