"""Runs the user's `--before` and `--after` commands around a run. `--after` always comes last."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import psutil

from tuner import system
from tuner.core.errors import InputError
from tuner.llama.process import family_of

_BEFORE_SECONDS = 120
_AFTER_SECONDS = 10


@contextmanager
def hooks(before: str | None, after: str | None, note: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        pipe = stack.enter_context(_afterwards(after, note)) if after else None
        if before:
            _run_first(before, pipe, note)
        yield


def _run_first(command: str, pipe: IO[bytes] | None, note: Callable[[str], None]) -> None:
    """It has ended when this returns or raises, unless the user insists on leaving."""
    with _open_log() as log:
        process, deadline = (
            system.start_shell(command, log, pipe),
            time.monotonic() + _BEFORE_SECONDS,
        )
        try:
            problem = _end_by(deadline, process, log)
        except KeyboardInterrupt:
            note("Waiting for the --before command to end.")
            _end_by(deadline, process, log)
            raise
    if problem:
        raise InputError(f"The --before command {problem}. Correct it, and run again.")


def _end_by(deadline: float, process: subprocess.Popen[bytes], log: IO[bytes]) -> str | None:
    """Left running, it could stop the user's server after `--after` has started it."""
    with suppress(subprocess.TimeoutExpired):
        process.wait(max(deadline - time.monotonic(), 0))
        return _failure(process, log)
    for member in family_of(process):
        with suppress(psutil.Error):
            member.kill()
    process.wait()
    return f"had not ended after {_BEFORE_SECONDS} s, and was stopped"


@contextmanager
def _afterwards(command: str, note: Callable[[str], None]) -> Iterator[IO[bytes] | None]:
    """The command waits for the pipe that this gives, which `--before` holds open too."""
    with _open_log() as log:
        process = system.start_afterwards(command, log)
        try:
            yield process.stdin
        finally:
            try:
                process.communicate(b"\n", timeout=_AFTER_SECONDS)
                problem = _failure(process, log)
            except subprocess.TimeoutExpired:
                problem = (
                    f"has not ended after {_AFTER_SECONDS} s, and is left running as process "
                    f"{process.pid}"
                )
            if problem:
                note(f"The --after command {problem}.")


def _open_log() -> IO[bytes]:
    """A file, which a server that the command starts can go on writing to."""
    try:
        return tempfile.TemporaryFile()
    except OSError:  # a full disk costs only the words of an error
        return open(os.devnull, "r+b")


def _failure(process: subprocess.Popen[bytes], log: IO[bytes]) -> str | None:
    if not process.returncode:
        return None
    log.seek(0)
    said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"exited with status {process.returncode}" + (f" ({said})" if said else "")
