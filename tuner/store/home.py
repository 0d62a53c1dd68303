"""Where spectune keeps its state."""

import os
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    chosen = os.environ.get("SPECTUNE_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_data_path("spectune", appauthor=False)
