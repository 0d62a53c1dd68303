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
    """Runs `--before` and waits for it to end, even after one Ctrl-C. A second stops the wait."""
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
    """Waits for `--before`, kills it at the deadline, and returns what went wrong, if anything.

    Left running, it could stop the user's server after `--after` has started it.
    """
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
    """Starts `--after` in a waiting state, and yields the pipe whose closing lets it run.

    `--before` holds that pipe open too, so `--after` cannot run until it has ended.
    """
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
    """Opens a file for a hook's output.

    A server that the hook starts can go on writing to a file after spectune has ended.
    """
    try:
        return tempfile.TemporaryFile()
    except OSError:  # on a full disk, only the hook's error message is lost
        return open(os.devnull, "r+b")


def _failure(process: subprocess.Popen[bytes], log: IO[bytes]) -> str | None:
    if not process.returncode:
        return None
    log.seek(0)
    said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"exited with status {process.returncode}" + (f" ({said})" if said else "")
