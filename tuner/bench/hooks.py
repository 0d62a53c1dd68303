"""Runs the user's `--before` and `--after` commands around a run. `--after` always comes last."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

import psutil

from tuner.core.errors import InputError
from tuner.llama.process import family_of

_BEFORE_SECONDS = 120
_AFTER_SECONDS = 10
# `--after` is started first and waits for a pipe to close, so that it runs however spectune ends.
# If nothing came through, spectune was killed, and the last trial needs a moment to go too.
_WAIT_THEN_RUN = 'read line || sleep 2; read line; exec /bin/sh -c "$0" </dev/null'
# This shell holds that pipe open until `--before` has ended. What `--before` starts does not.
_RUN_HOLDING_STDOUT = '/bin/sh -c "$0" >&2; exit $?'


@contextmanager
def hooks(before: str | None, after: str | None, note: Callable[[str], None]) -> Iterator[None]:
    with ExitStack() as stack:
        pipe = stack.enter_context(_afterwards(after, note)) if after else None
        if before:
            _run_first(before, pipe, note)
        yield


def _run_first(command: str, pipe: IO[bytes] | None, note: Callable[[str], None]) -> None:
    """It has ended when this returns or raises, unless the user insists on leaving."""
    words = ["/bin/sh", "-c", _RUN_HOLDING_STDOUT, command] if pipe else command
    with _open_log() as log:
        process, deadline = _start(words, log, pipe), time.monotonic() + _BEFORE_SECONDS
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
    with _open_log() as log:
        waiting = None
        if sys.platform != "win32":
            waiting = _start(["/bin/sh", "-c", _WAIT_THEN_RUN, command], log, stdin=subprocess.PIPE)
        try:
            yield waiting.stdin if waiting else None
        finally:
            process = waiting or _start(command, log)
            try:
                process.communicate(b"\n" if waiting else None, timeout=_AFTER_SECONDS)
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


def _start(
    command: str | list[str],
    log: IO[bytes],
    stdout: IO[bytes] | None = None,
    stdin: int = subprocess.DEVNULL,
) -> subprocess.Popen[bytes]:
    """In a session of its own, so that a server which it starts outlives spectune's terminal."""
    return subprocess.Popen(
        command,
        shell=isinstance(command, str),
        stdin=stdin,
        stdout=stdout or log,
        stderr=log,
        start_new_session=True,
    )


def _failure(process: subprocess.Popen[bytes], log: IO[bytes]) -> str | None:
    if not process.returncode:
        return None
    log.seek(0)
    said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"exited with status {process.returncode}" + (f" ({said})" if said else "")
