"""What a search may vary, and over which values."""
