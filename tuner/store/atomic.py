"""Replaces a file in one step, so that no reader and no crash finds half of it."""

import os
import shutil
import tempfile
from pathlib import Path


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
