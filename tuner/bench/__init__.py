"""The live bench: launches a config and times requests on it."""
