"""The log of unattended retunes: one file, and the one before it."""

import io
import os
import sys
from contextlib import suppress

from tuner.core.units import MIB
from tuner.store.home import private_folder, retune_log

MOST_BYTES = MIB


class RetuneLog(io.StringIO):
    """Stands in for stdout and stderr. What the file cannot take goes to the real stderr."""

    def __init__(self) -> None:
        super().__init__()
        self._path, self._fallback = retune_log(), sys.stderr

    def write(self, text: str) -> int:
        try:
            private_folder()
            if self._path.exists() and self._path.stat().st_size + len(text) > MOST_BYTES:
                self._path.replace(f"{self._path}.1")
            with open(self._path, "ab", opener=_open_privately) as file:
                file.write(text.encode(errors="backslashreplace"))
        except OSError:
            with suppress(OSError):
                self._fallback.write(text)
        return len(text)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
