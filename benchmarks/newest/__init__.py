"""Runs spectune on the newest llama.cpp, with heads and models that no packaged build can show."""
