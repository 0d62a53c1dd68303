"""Where spectune keeps its state, and how it writes there."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import platformdirs

from tuner import system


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
    """Writes a file whole or not at all, even if the disk is full or the power fails.

    A new file can be read only by its owner. Raises OSError.
    """
    replace_file(path, text.encode(), 0o600)


def replace_file(path: Path, data: bytes, mode: int = 0o666) -> None:
    """A file that exists keeps its permissions; a new one gets `mode`, less the umask."""
    # The draft is written beside the file, since on Windows it would keep the narrow permissions of
    # a temporary folder.
    draft = path.with_name(f".spectune-{secrets.token_hex(6)}")
    start = 0o600 if path.exists() else mode
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, start)) as file:
            if mode == 0o600 and not path.is_relative_to(state_folder()):
                system.make_private(draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        system.move_over(draft, path)
    finally:
        with suppress(OSError):
            draft.unlink()
