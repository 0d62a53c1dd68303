"""Runs one child process, and makes sure that neither it nor its children outlive spectune."""

import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil

from tuner.llama.guard import Guard
from tuner.llama.output import OnLine, Output

# Mid-request, llama-server ignores one request to stop, and obeys a second.
_GRACE_SECONDS = (1, 0.5)
# A killed server takes a while to hand back its memory, and one stuck in a driver never does.
_DYING_SECONDS = 30
_POLL_SECONDS = 0.01


class Child:
    def __init__(self, process: subprocess.Popen[bytes], output: Output, guard: Guard) -> None:
        self.process, self.guard = process, guard
        self._output = output

    @property
    def output(self) -> str:
        """Stdout and stderr together, so far. The middle of a very long one is left out."""
        return self._output.text

    def family(self) -> list[psutil.Process]:
        return family_of(self.process)

    def describe_exit(self) -> str:
        status = self.process.returncode
        if status is not None and status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"exited with status {status}"


def family_of(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """The process and its descendants, while it runs."""
    with suppress(psutil.Error):
        if process.poll() is None:
            root = psutil.Process(process.pid)
            return [root, *root.children(recursive=True)]
    return []


@contextmanager
def run_child(
    argv: Sequence[str], env: Mapping[str, str], on_line: OnLine | None = None
) -> Iterator[Child]:
    """Start `argv`, and stop it on leaving. Raises OSError if it cannot be started.

    `on_line` gets each line of its output as it comes, on another thread.
    """
    with ExitStack() as last, closing(Guard()) as guard:
        process = subprocess.Popen(
            argv,
            env=env,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=guard.group,
        )
        guard.mind([process.pid])
        assert process.stdout
        output = Output(process.stdout, on_line)
        last.callback(output.finish)
        child = Child(process, output, guard)
        try:
            yield child
        finally:
            _stop(child)


def _stop(child: Child) -> None:
    """Ask twice, then insist, and wait until the memory is free for the next launch."""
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
    """A process shows as a zombie as soon as its first thread has gone."""
    try:
        is_gone = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not is_gone
    except psutil.Error:
        return False
