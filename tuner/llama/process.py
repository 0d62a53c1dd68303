"""Runs one child process, and makes sure that neither it nor its children outlive spectune."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import psutil

_GRACE_SECONDS = 2
_KEPT_BYTES = 1 << 20  # of the output's start, which tells of memory, and as many of its end
# The guard leads the child's process group and waits on a pipe that only spectune holds. However
# spectune ends, `kill -9` included, the pipe closes and the guard kills that group. Unlike a
# parent-death signal, this reaches a server behind a wrapper script.
_GUARD = ("/bin/sh", "-c", "read line; kill -s KILL 0")


@dataclass
class Child:
    process: subprocess.Popen[bytes]
    output: str = ""  # stdout and stderr together, once it has stopped

    def describe_exit(self) -> str:
        status = self.process.returncode
        if status is not None and status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


@contextmanager
def run_child(argv: Sequence[str], env: Mapping[str, str]) -> Iterator[Child]:
    """Start `argv`, and stop it on leaving. Raises OSError if it cannot be started."""
    with ExitStack() as stack:
        # A file, since a full pipe would stall the server.
        log = stack.enter_context(tempfile.TemporaryFile())
        group = None
        if sys.platform != "win32":
            guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
            group = stack.enter_context(guard).pid
        child = Child(
            subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
            )
        )
        try:
            yield child
        finally:
            _stop(child.process)
            log.seek(0)
            head = log.read(_KEPT_BYTES)
            log.seek(max(len(head), os.fstat(log.fileno()).st_size - _KEPT_BYTES))
            child.output = (head + log.read()).decode(errors="replace")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask, then insist: llama-server ignores a request to stop while it is mid-prompt."""
    if process.poll() is not None:
        return
    family = []
    with suppress(psutil.Error):
        family = psutil.Process(process.pid).children(recursive=True)
    for member in family:
        with suppress(psutil.Error):
            member.terminate()
    if not family:
        process.terminate()  # a wrapper is left to exit after its child, so that we wait for both
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        process.kill()
        process.wait()
