"""Runs one child process, and makes sure that neither it nor its children outlive spectune."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO

import psutil

from tuner import system

# Mid-request, llama-server ignores one request to stop, and obeys a second.
_GRACE_SECONDS = (1, 0.5)
# A killed server takes a while to hand back its memory, and one stuck in a driver never does.
_DYING_SECONDS = 30
_POLL_SECONDS = 0.01
_KEPT_BYTES = 1 << 20  # kept of the output's start, which logs memory use, and of its end
_READ_BYTES = 1 << 16
_GAP = b"\n[lines left out]\n"
_LAST_WORDS_SECONDS = 2
OnLine = Callable[[str], None]


class Output:
    """Drains `pipe` from now until it closes: a full pipe would stall the server."""

    def __init__(self, pipe: IO[bytes], on_line: OnLine | None = None) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._has_gap = False
        self._on_line, self._unfinished = on_line, b""
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._drain, args=[pipe], daemon=True)
        self._thread.start()

    @property
    def text(self) -> str:
        with self._lock:
            data = self._head + (_GAP if self._has_gap else b"") + self._tail
        return data.decode(errors="replace")

    def finish(self) -> None:
        """Wait for the rest, but not for a daemon that a wrapper left holding the pipe."""
        self._thread.join(_LAST_WORDS_SECONDS)

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(_READ_BYTES):
                self._keep(chunk)
                self._pass_on(chunk)
        if self._unfinished:
            self._pass_on(b"\n")

    def _keep(self, chunk: bytes) -> None:
        with self._lock:
            room = _KEPT_BYTES - len(self._head)
            self._head += chunk[:room]
            self._tail += chunk[room:]
            self._has_gap |= len(self._tail) > _KEPT_BYTES
            del self._tail[:-_KEPT_BYTES]

    def _pass_on(self, chunk: bytes) -> None:
        if self._on_line is None:
            return
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if len(self._unfinished) > _KEPT_BYTES:
            lines, self._unfinished = [*lines, self._unfinished], b""
        for line in lines:
            self._on_line(line.decode(errors="replace").removesuffix("\r"))


class Child:
    def __init__(
        self,
        argv: Sequence[str],
        process: subprocess.Popen[bytes],
        output: Output,
        tree: system.ProcessTree,
    ) -> None:
        self.argv, self.process, self.tree = argv, process, tree
        self._output = output
        self.find_others: Callable[[], list[psutil.Process]] = list  # lists a container's processes

    @property
    def output(self) -> str:
        """Stdout and stderr together, so far. The middle of a very long output is left out."""
        return self._output.text

    def family(self) -> list[psutil.Process]:
        return family_of(self.process)

    def workers(self) -> list[psutil.Process]:
        """The processes whose memory and time are the server's."""
        return self.find_others() or self.family()

    def describe_exit(self) -> str:
        return system.describe_exit(self.process.returncode)


def family_of(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """The process and its descendants, while it runs."""
    with suppress(psutil.Error):
        if process.poll() is None:
            root = psutil.Process(process.pid)
            return [root, *root.children(recursive=True)]
    return []


@contextmanager
def run_child(
    argv: Sequence[str],
    env: Mapping[str, str],
    on_line: OnLine | None = None,
    undo: Sequence[str] = (),
) -> Iterator[Child]:
    """Start `argv`, and stop it on leaving. Raises OSError if it cannot be started.

    `on_line` gets each line of its output as it comes, on another thread. `undo` is a command
    that runs once it has stopped, even if spectune is killed.
    """
    with ExitStack() as last, closing(system.ProcessTree(undo, env)) as tree:
        process = tree.start(argv)
        assert process.stdout
        output = Output(process.stdout, on_line)
        last.callback(output.finish)
        child = Child(argv, process, output, tree)
        try:
            yield child
        finally:
            _stop(child)


def _stop(child: Child) -> None:
    """Terminate twice, then kill, and wait until the memory is free for the next launch."""
    family = child.family()
    # At first a wrapper is left to exit after its child, so that it can tidy up.
    askings = (family[1:] or family, family)
    try:
        for asked, seconds in zip(askings, _GRACE_SECONDS, strict=True):
            for member in asked:
                with suppress(psutil.Error):
                    member.terminate()
            _wait(child, family, seconds)
    finally:
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        _wait(child, family, _DYING_SECONDS)


def _wait(child: Child, family: Sequence[psutil.Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while child.process.poll() is None or any(map(_is_alive, family[1:])):
        if time.monotonic() >= deadline:
            return
        time.sleep(_POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    """Whether the process is still running.

    A process shows as a zombie as soon as its first thread has gone, so its threads are counted
    too.
    """
    try:
        is_gone = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not is_gone
    except psutil.Error:
        return False
