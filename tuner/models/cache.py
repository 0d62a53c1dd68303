"""Remembers headers between runs. A cache that cannot be used only costs time."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import joblib

from tuner.core.installation import cache_folder
from tuner.core.units import MIB
from tuner.models import header as reader
from tuner.models.header import Header, read_header

MAX_CACHE_BYTES = 256 * MIB
# Some file systems keep times this coarsely, so a newer file could change again unnoticed.
SETTLED_SECONDS = 2


def cached_header(path: Path) -> Header:
    if (entry := _entry(path)) is None:
        return read_header(path)
    with suppress(Exception):  # a damaged pickle can raise anything
        if isinstance(known := joblib.load(entry), Header):
            with suppress(OSError):
                entry.touch()
            return known
    header = read_header(path)
    with suppress(OSError):
        _save(header, entry)
        _trim(entry.parent)
    return header


def _entry(path: Path) -> Path | None:
    """Named after all that changes with the file, and with the code that reads it."""
    try:
        file, code = path.stat(), os.stat(reader.__file__)
        folder = cache_folder() / "headers"
    except (OSError, RuntimeError):  # the second: no home folder
        return None
    if time.time() - max(file.st_mtime, file.st_ctime) < SETTLED_SECONDS:
        return None
    times = (file.st_mtime_ns, file.st_ctime_ns, code.st_mtime_ns)
    key = (os.fsencode(os.path.realpath(path)), file.st_ino, file.st_size, *times)
    return folder / f"{joblib.hash(key, 'sha1')}.joblib"


def _save(header: Header, entry: Path) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=entry.parent, delete=False) as file:
        joblib.dump(header, file.file)
    os.replace(file.name, entry)


def _trim(folder: Path) -> None:
    """Drop the entries that were used longest ago."""
    entries = {entry: entry.stat() for entry in folder.iterdir()}
    kept_bytes = 0
    for entry in sorted(entries, key=lambda entry: -entries[entry].st_mtime_ns):
        kept_bytes += entries[entry].st_size
        if kept_bytes > MAX_CACHE_BYTES:
            entry.unlink(missing_ok=True)
