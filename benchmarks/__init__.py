"""The commands behind the figures in README.md here."""
