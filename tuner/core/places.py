"""Where spectune keeps what can be made or fetched again."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("spectune", appauthor=False)
