"""`export --update`: changes one entry of the user's own file, and no other byte of it."""
