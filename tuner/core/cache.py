"""What spectune keeps between runs only because it is slow to read or to fetch again."""

import inspect
import os
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import platformdirs

MOST_BYTES = 256 << 20
# Some file systems keep times this coarsely, so a newer file could change again unnoticed.
SETTLED_SECONDS = 2

_Result = TypeVar("_Result")
# A cache that cannot be written only costs time, and needs no warning.
warnings.filterwarnings("ignore", "Unable to cache to disk")


def cache_folder() -> Path:
    return platformdirs.user_cache_path("spectune", appauthor=False)


def remembered(read: Callable[[Path], _Result], path: Path) -> _Result:
    """Returns `read(path)`, cached on disk until the file or the module of `read` changes."""
    import joblib

    with suppress(OSError, RuntimeError):  # a RuntimeError means no home folder
        file, code = path.stat(), os.stat(inspect.getfile(read))
        # The change time moves even where a copy keeps the size and the modification time.
        state = (file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns, code.st_mtime_ns)
        if time.time() - max(file.st_mtime, file.st_ctime) >= SETTLED_SECONDS:
            memory = joblib.Memory(cache_folder() / "files", verbose=0)
            key = (read.__qualname__, os.fsencode(os.path.realpath(path)), *state)
            cached = memory.cache(_call, ignore=["read", "path"])
            if not cached.check_call_in_cache(read, path, key):
                memory.reduce_size(MOST_BYTES)
            entry = cached.call_and_shelve(read, path, key)
            with suppress(Exception):  # a damaged pickle can raise anything
                return cast(_Result, entry.get())
            entry.clear()
    return read(path)


def _call(read: Callable[[Path], Any], path: Path, key: object) -> Any:
    return read(path)
