"""Keeps the logs of the latest failed launches, for their owner's eyes alone."""

import os
import shlex
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tuner.bench.launch import Launch

_MOST_LOGS = 50
_PREFIX, _SUFFIX = "launch-", ".log"


def save_log(folder: Path, launch: Launch) -> str | None:
    """The file's path, or None where it cannot be written: that must not fail a launch."""
    path = None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _drop_oldest(folder)
        prefix = f"{_PREFIX}{time.strftime('%Y%m%d-%H%M%S')}-"
        descriptor, path = tempfile.mkstemp(_SUFFIX, prefix, folder)  # its mode is 600
        with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(f"{shlex.join(launch.argv)}\n\n{launch.log}")
    except OSError:
        if path:
            with suppress(OSError):
                os.unlink(path)
        return None
    return path


def _drop_oldest(folder: Path) -> None:
    with suppress(FileNotFoundError):
        kept = sorted(folder.glob(f"{_PREFIX}*{_SUFFIX}"), key=lambda p: p.stat().st_mtime_ns)
        for path in kept[: -(_MOST_LOGS - 1)]:
            path.unlink()
