"""`export --update`: changes one entry of the user's own file, and no other byte of it.

An entry is a llama-swap model, a Compose service or a section of a router's preset.
"""
