"""Runs the user's `--before` and `--after` commands around a run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from tuner.core.errors import InputError

_BEFORE_SECONDS = 120
_AFTER_SECONDS = 10
# `--after` is started first and waits on a pipe, so that it runs however spectune ends. If the
# pipe closes unannounced, spectune was killed, and the last trial needs a moment to go too.
_WAIT_THEN_RUN = 'read line || sleep 2; exec /bin/sh -c "$0" </dev/null'


@contextmanager
def hooks(before: str | None, after: str | None, note: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if after:
            stack.enter_context(_afterwards(after, note))
        if before:
            log = stack.enter_context(_open_log())
            if problem := _wait(_start(before, log), log, _BEFORE_SECONDS):
                raise InputError(f"The --before command {problem}. Correct it, and run again.")
        yield


@contextmanager
def _afterwards(command: str, note: Callable[[str], None]) -> Iterator[None]:
    with _open_log() as log:
        waiting = None
        if sys.platform != "win32":
            waiting = _start(["/bin/sh", "-c", _WAIT_THEN_RUN, command], log)
        try:
            yield
        finally:
            if problem := _wait(waiting or _start(command, log), log, _AFTER_SECONDS):
                note(f"The --after command {problem}.")


def _open_log() -> IO[bytes]:
    """A file, which a server that the command starts can go on writing to."""
    try:
        return tempfile.TemporaryFile()
    except OSError:  # a full disk costs only the words of an error
        return open(os.devnull, "r+b")


def _start(command: str | list[str], log: IO[bytes]) -> subprocess.Popen[bytes]:
    """In a session of its own, so that a server which it starts outlives spectune's terminal."""
    return subprocess.Popen(
        command,
        shell=isinstance(command, str),
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def _wait(process: subprocess.Popen[bytes], log: IO[bytes], seconds: float) -> str | None:
    try:
        process.communicate(b"\n", timeout=seconds)
    except subprocess.TimeoutExpired:
        return f"has not ended after {seconds} s, and is left running as process {process.pid}"
    if not process.returncode:
        return None
    log.seek(0)
    said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"exited with status {process.returncode}" + (f" ({said})" if said else "")
