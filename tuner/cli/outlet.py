"""Exit statuses, and writing to a stream that may be closed, full, or unable to encode a name."""

import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from tuner.core.errors import OutputError

FAILED, BAD_INPUT, STALE, INTERRUPTED = 1, 2, 3, 130


def write_result(text: str) -> None:
    """Write text to stdout with no styling or wrapping, for another program to read."""
    Outlet(sys.stdout, is_result=True).write(text)


class Outlet:
    """Wraps stdout or stderr, and handles a write that fails.

    The failure raises an error if the stream carries a result (`is_result`), and is ignored if it
    carries only progress.
    """

    def __init__(self, stream: TextIO | None, *, is_result: bool) -> None:
        self._stream, self._is_result = stream, is_result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if self._stream is None:
            self._lose("it is closed")
            return len(text)
        encoding = self._stream.encoding or "utf-8"
        try:
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            self._stream.flush()
        except OSError as error:
            # What is still buffered would fail again as Python exits.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._is_result and isinstance(error, BrokenPipeError):
                raise  # a reader such as `head` has had enough, which needs no message
            self._lose(error.strerror)
        return len(text)

    def flush(self) -> None:
        """Do nothing, since every write is already flushed."""

    def _lose(self, why: str | None) -> None:
        if self._is_result:
            raise OutputError(f"Cannot write to stdout: {why}. Send the output somewhere else.")
