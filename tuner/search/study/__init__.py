"""Chooses the next config to launch, and keeps the Optuna study."""
