"""Finds and downloads models on Hugging Face, and suggests what else is worth fetching."""
