"""This installation of spectune: its version, and where it keeps what it can fetch again."""

from importlib import metadata
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("spectune", appauthor=False)


def spectune_version() -> str:
    try:
        return metadata.version("spectune")
    except metadata.PackageNotFoundError:
        return "(not installed)"
