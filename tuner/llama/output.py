"""Collects what a child prints, in bounded memory and without touching a disk."""

import threading
from collections.abc import Callable
from typing import IO

_KEPT_BYTES = 1 << 20  # of the output's start, which tells of memory, and as many of its end
_READ_BYTES = 1 << 16
_GAP = b"\n[lines left out]\n"
_LAST_WORDS_SECONDS = 2

OnLine = Callable[[str], None]


class Output:
    """Drains `pipe` from now until it closes: a full pipe would stall the server."""

    def __init__(self, pipe: IO[bytes], on_line: OnLine | None = None) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._has_gap = False
        self._on_line, self._unfinished = on_line, b""
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._drain, args=[pipe], daemon=True)
        self._thread.start()

    @property
    def text(self) -> str:
        with self._lock:
            data = self._head + (_GAP if self._has_gap else b"") + self._tail
        return data.decode(errors="replace")

    def finish(self) -> None:
        """Wait for the rest, but not for a daemon that a wrapper left holding the pipe."""
        self._thread.join(_LAST_WORDS_SECONDS)

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(_READ_BYTES):
                self._keep(chunk)
                self._pass_on(chunk)
        if self._unfinished:
            self._pass_on(b"\n")

    def _keep(self, chunk: bytes) -> None:
        with self._lock:
            room = _KEPT_BYTES - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            self._has_gap |= len(self._tail) > _KEPT_BYTES
            del self._tail[:-_KEPT_BYTES]

    def _pass_on(self, chunk: bytes) -> None:
        if self._on_line is None:
            return
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if len(self._unfinished) > _KEPT_BYTES:
            lines, self._unfinished = [*lines, self._unfinished], b""
        for line in lines:
            self._on_line(line.decode(errors="replace").removesuffix("\r"))
