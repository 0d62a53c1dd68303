"""Memory sensors."""
