"""Digests of large files, remembered for as long as the file system says they are untouched."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pydantic import TypeAdapter

from tuner.core.units import MIB
from tuner.store.home import private_folder, state_folder, write_privately

_FILE = "digests.json"
_MOST_ENTRIES = 512
# The start holds the header, even with the largest vocabularies; the end tells fine-tunes apart.
_START_BYTES, _END_BYTES = 32 * MIB, MIB
# File times are coarse: a file this new could be written again without its time moving.
_SETTLED_SECONDS = 2


class Digests:
    """Both methods raise OSError."""

    def __init__(self, known: dict[str, str]) -> None:
        self.known = known

    def whole(self, path: str) -> str:
        return self._digest(path, is_whole=True)

    def ends(self, path: str) -> str:
        return self._digest(path, is_whole=False)

    def _digest(self, path: str, *, is_whole: bool) -> str:
        with open(path, "rb") as file:
            stat = os.fstat(file.fileno())
            # The change time moves even where a copy keeps the size and the modification time.
            state = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, is_whole)
            key = f"{state} {os.path.realpath(path)}"
            if key in self.known:
                return self.known[key]
            if is_whole:
                digest = hashlib.file_digest(file, "sha256")
            else:
                digest = hashlib.sha256(file.read(_START_BYTES))
                file.seek(max(stat.st_size - _END_BYTES, file.tell()))
                digest.update(file.read(_END_BYTES))
        if time.time() - stat.st_ctime > _SETTLED_SECONDS:
            self.known[key] = digest.hexdigest()
        return digest.hexdigest()


@contextmanager
def remembered_digests() -> Iterator[Digests]:
    """A memory that cannot be read or written costs only time."""
    known: dict[str, str] = {}
    with suppress(OSError, ValueError):
        stored = json.loads((state_folder() / _FILE).read_bytes())
        known = TypeAdapter(dict[str, str]).validate_python(stored)
    digests = Digests(dict(known))
    yield digests
    if digests.known != known:
        newest = dict(list(digests.known.items())[-_MOST_ENTRIES:])
        with suppress(OSError):
            write_privately(private_folder() / _FILE, json.dumps(newest))
