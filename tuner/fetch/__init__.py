"""Downloads: models from Hugging Face, and the demo's llama-server and model."""
