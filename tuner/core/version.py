"""spectune's own version."""

from importlib import metadata


def spectune_version() -> str:
    try:
        return metadata.version("spectune")
    except metadata.PackageNotFoundError:
        return "(not installed)"
