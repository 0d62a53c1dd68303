"""The log of unattended retunes, which is rotated with one older file kept."""

import io
import logging
import os
import sys
from contextlib import suppress
from logging.handlers import RotatingFileHandler

from tuner.core.units import MIB
from tuner.store.home import private_folder, retune_log

MOST_BYTES = MIB


class RetuneLog(RotatingFileHandler):
    """Stands in for stdout and stderr. What the file cannot take goes to the real stderr."""

    terminator = ""

    def __init__(self) -> None:
        super().__init__(retune_log(), "a", MOST_BYTES, backupCount=1, encoding="utf-8", delay=True)
        self._fallback = sys.stderr

    def write(self, text: str, /) -> int:
        self.handle(logging.makeLogRecord({"msg": text}))
        return len(text)

    def handleError(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self._fallback.write(record.msg)

    def _open(self) -> io.TextIOWrapper:
        private_folder()
        private = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return open(private, "a", encoding="utf-8", errors="backslashreplace")
