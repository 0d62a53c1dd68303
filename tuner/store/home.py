"""Where spectune keeps its state, and how it writes there."""

import os
import shutil
import tempfile
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    chosen = os.environ.get("SPECTUNE_HOME")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_data_path("spectune", appauthor=False)


def retune_log() -> Path:
    return state_folder() / "retune.log"


def private_folder(*names: str) -> Path:
    """A folder in the state folder, made if need be. Only the user can open what is made."""
    folder = state_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in names:
        folder /= name
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def write_privately(path: Path, text: str) -> None:
    """Whole or not at all, even if the disk is full or the power fails. Raises OSError."""
    replace_file(path, text.encode(), 0o600)


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """A file that exists keeps its permissions; a new one gets `mode`, less the umask."""
    with tempfile.TemporaryDirectory(prefix=".spectune-", dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
