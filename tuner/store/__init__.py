"""Keeps profiles and studies in the state folder."""
