"""Reads GGUF headers and finds the files that go with a model."""
