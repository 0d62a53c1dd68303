"""The file that requests are saved in: JSON Lines of `url` and `body`, for its owner only."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tuner import system
from tuner.core.errors import InputError
from tuner.core.units import size
from tuner.workload import limits
from tuner.workload.fields import Fields, Unusable, embedded_json, tidy_key
from tuner.workload.records import read_record
from tuner.workload.shapes import NoPrompt

_START = b'{"url": '
_OWNER_ONLY = 0o600
_IDENTIFYING_KEYS = ("api_key", "user", "metadata", "safety_identifier")


class Recording:
    def __init__(self, file: BinaryIO, tell: Callable[[str], None]) -> None:
        self.saved = 0
        self._file = file
        self._tell = tell

    def add(self, path: str, body: bytes) -> None:
        """Save a request, or report why not. It never raises: the request must still be served."""
        try:
            self._append(_line(path, body))
        except NoPrompt:
            self.pass_over(path, "it has no prompt")
        except limits.OverLimit as error:
            self.pass_over(path, f"it {error}")
        except (Unusable, ValueError, OSError) as error:
            self.pass_over(path, getattr(error, "strerror", None) or str(error))
        else:
            self.saved += 1
            self._tell(f"Saved request {self.saved}: {path}, {len(body):,} bytes")

    def pass_over(self, path: str, why: str) -> None:
        self._tell(f"Not saved: {path}: {why}")

    def _append(self, line: bytes) -> None:
        length = self._file.seek(0, os.SEEK_END)
        if length + len(line) > limits.MOST_BYTES:
            raise Unusable(f"the file has reached the limit of {size(limits.MOST_BYTES)}")
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError:
            with suppress(OSError):
                self._file.truncate(length)  # half a line would spoil the whole file
            raise


def _line(path: str, body: bytes) -> bytes:
    """The JSON line for a request, without its identifying keys.

    This raises an error for a request that would not load as a workload.
    """
    sent = embedded_json(body.decode(), "body")
    Fields(sent, "its body")
    kept = {key: value for key, value in sent.items() if tidy_key(key) not in _IDENTIFYING_KEYS}
    record = {"url": path, "body": kept}
    limits.check_depth(record)
    read_record(record).encode()
    line = json.dumps(record, ensure_ascii=False)
    limits.check_size(line)
    return line.encode() + b"\n"


@contextmanager
def open_recording(path: Path, tell: Callable[[str], None]) -> Iterator[Recording]:
    """Create a recording at `path`, or open an earlier one to add to it."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise InputError(f"{path} is not a plain file. Give another --output.")
    try:
        file = open(path, "a+b", buffering=0, opener=_open_privately)  # noqa: SIM115
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Give another --output."
        ) from error
    with file:
        _take_over(file, path)
        yield Recording(file, tell)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0), _OWNER_ONLY)


def _take_over(file: BinaryIO, path: Path) -> None:
    file.seek(0)
    if (start := file.read(len(_START))) not in (b"", _START):
        raise InputError(f"{path} exists, and is not a recording. Give another --output.")
    try:
        system.make_private(path)
    except OSError as error:
        raise InputError(
            f"Cannot make {path} private: {error.strerror}. Give another --output."
        ) from error
    if start and file.seek(-1, os.SEEK_END) and file.read(1) != b"\n":
        file.write(b"\n")
