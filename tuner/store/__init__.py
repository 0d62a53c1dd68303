"""Keeps profiles (the saved results of tunes) and Optuna studies in the state folder."""
