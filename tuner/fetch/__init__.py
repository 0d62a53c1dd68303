"""Downloads the demo's llama-server and models."""
