"""A process that ends a child's family when spectune ends, `kill -9` included.

It waits on a pipe that only spectune holds. Unlike a parent-death signal, that reaches a server
behind a wrapper script.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

# It leads the child's process group, and is told of any others that a wrapper has made. Left
# without a last word, it first asks twice: only that gets through `sudo` or `docker run`.
_BY_GROUP = """
trap '' HUP TERM
groups=
while read line; do
    [ "$line" = done ] && kill -s KILL 0
    groups=$line
done
kill -s TERM -- $groups 0; sleep 0.3
kill -s TERM -- $groups 0; sleep 0.3
kill -s KILL -- $groups 0
"""
_BY_DESCENT = """
import contextlib, psutil, sys
child = psutil.Process(int(input()))
sys.stdin.read()
for member in [*child.children(recursive=True), child]:
    with contextlib.suppress(psutil.Error):
        member.kill()
"""
_HAS_GROUPS = sys.platform != "win32"
_EXIT_SECONDS = 5


class Guard:
    """Start the child in `group`, `mind` its processes, and `close` once it has stopped."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _BY_GROUP] if _HAS_GROUPS else [sys.executable, "-c", _BY_DESCENT],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0 if _HAS_GROUPS else None,
        )
        self.group = self._process.pid if _HAS_GROUPS else None
        self._told = ""

    def mind(self, pids: Iterable[int]) -> None:
        """`pids` are the child and its descendants, in that order."""
        if not _HAS_GROUPS:
            self._tell(self._told or str(next(iter(pids), "")))
            return
        groups = set()
        for pid in pids:
            with suppress(OSError):
                groups.add(os.getpgid(pid))
        self._tell(" ".join(f"-{group}" for group in sorted(groups - {self.group, os.getpgrp()})))

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(b"done\n", timeout=_EXIT_SECONDS)

    def _tell(self, line: str) -> None:
        if line != self._told and self._process.stdin:
            self._told = line
            with suppress(OSError):
                self._process.stdin.write(f"{line}\n".encode())
