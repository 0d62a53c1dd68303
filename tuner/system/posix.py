"""Processes, signals, files and hardware details on Linux and macOS."""

import os
import platform
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

USUAL_SHELL = "sh"
CONDA_PROGRAMS = "bin"  # where a conda package keeps its programs
COLLECTS_TIMES = True  # a child's processor time is added to its parent's when it ends

# The guard is a shell script that leads the child's process group, and reads from stdin any other
# groups that a wrapper has made. If stdin closes without "done", spectune has died, and the guard
# sends SIGTERM twice before SIGKILL: only SIGTERM gets through `sudo` or `docker run`. Its
# arguments are the command that removes a container, which is repeated in case the container was
# still being made.
_GUARD = """
trap '' HUP TERM
groups=
while read line; do
    [ "$line" = done ] && { "$@"; kill -s KILL 0; }
    groups=$line
done
kill -s TERM -- $groups 0; sleep 0.3
kill -s TERM -- $groups 0; sleep 0.3
[ $# = 0 ] || for pause in 1 2 0; do "$@"; sleep $pause; done
kill -s KILL -- $groups 0
"""
# This script runs a command once its stdin closes. If no line came through, spectune was killed,
# and it first gives the last trial's server a moment to exit.
_WAIT_THEN_RUN = 'read line || sleep 2; read line; exec /bin/sh -c "$0" </dev/null'
_RUN_HOLDING_STDOUT = '/bin/sh -c "$0" >&2; exit $?'
_PROCESSOR = re.compile(r"^(?:model name|CPU part|uarch|cpu)\s*: *(.+)", re.MULTILINE)
_UNDOING_SECONDS, _ANSWER_SECONDS = 30, 10
_IS_MAC = sys.platform == "darwin"


class ProcessTree:
    """Starts a program, and ends its family when spectune ends, `kill -9` included.

    A guard waits on a pipe that only spectune holds, which unlike a parent-death signal reaches a
    server behind a wrapper script. `undo` is a command to run at the end.
    """

    def __init__(self, undo: Sequence[str], env: Mapping[str, str]) -> None:
        self._env, self._told = env, ""
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "sh", *undo],
            env=env if undo else None,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def start(self, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        """Starts the program, with its stdout and stderr in one pipe."""
        return subprocess.Popen(
            argv,
            env=self._env,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=self._guard.pid,
        )

    def take_in(self, pids: Iterable[int]) -> None:
        """Tells the guard of these descendants' process groups, as a wrapper may make new ones."""
        groups = set()
        for pid in pids:
            with suppress(OSError):
                groups.add(os.getpgid(pid))
        line = " ".join(f"-{each}" for each in sorted(groups - {self._guard.pid, os.getpgrp()}))
        if line != self._told and self._guard.stdin:
            self._told = line
            with suppress(OSError):
                self._guard.stdin.write(f"{line}\n".encode())

    def close(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._guard.communicate(b"done\n", timeout=_UNDOING_SECONDS)


def describe_exit(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def program_names(name: str) -> list[str]:
    """The names that a program's file may have."""
    return [name]


def start_shell(command: str, log: IO[bytes], held: IO[bytes] | None) -> subprocess.Popen[bytes]:
    """Starts a shell command, and keeps the pipe `held` open until that has ended.

    Programs that the command starts do not inherit the pipe.
    """
    return _start_apart(_RUN_HOLDING_STDOUT, command, subprocess.DEVNULL, held or log, log)


def start_afterwards(command: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts a process that runs `command` once its stdin closes, and so however spectune ends."""
    return _start_apart(_WAIT_THEN_RUN, command, subprocess.PIPE, log, log)


def _start_apart(
    script: str, command: str, stdin: int, stdout: IO[bytes], log: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Starts a script detached, so that a server which it starts outlives spectune's terminal."""
    argv = ["/bin/sh", "-c", script, command]
    return subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=log, start_new_session=True)


def stop_as_on_ctrl_c() -> None:
    """Makes SIGTERM and SIGHUP (a closed terminal) raise KeyboardInterrupt, as Ctrl-C does."""
    for stop in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)


def signal_main_thread(number: int) -> None:
    """Sends the main thread a real signal, which also interrupts a wait for the server."""
    signal.pthread_kill(threading.main_thread().ident or 0, number)


def make_private(path: Path) -> None:
    """Lets only the file's owner read it. Raises OSError."""
    if path.stat().st_mode & 0o777 != 0o600:
        path.chmod(0o600)


def own_folder_in(temporary: Path) -> Path:
    folder = temporary / f"spectune-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    return folder


def move_over(draft: Path, path: Path) -> None:
    """Replaces `path` with `draft`, even while another program has `path` open."""
    draft.replace(path)


@contextmanager
def staying_awake() -> Iterator[None]:
    """Holds off idle sleep with `caffeinate` or `systemd-inhibit`, or does nothing without them.

    The helper ends when its stdin closes, so it cannot outlive spectune.
    """
    linux = ["systemd-inhibit", "--what=sleep", "--who=spectune", "--why=Timing llama-server"]
    with ExitStack() as stack:
        with suppress(OSError):
            if _IS_MAC or os.path.isdir("/run/systemd/system"):
                holder = subprocess.Popen(
                    [*(["caffeinate", "-i"] if _IS_MAC else linux), "cat"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                stack.enter_context(holder)
                stack.callback(holder.terminate)
        yield


def allowed_cores() -> int | None:
    """The number of cores in this process's affinity mask, or None on macOS, which has none."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else None


def processor_name() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if _IS_MAC:
            argv = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(argv, text=True, timeout=_ANSWER_SECONDS)
        if models := _PROCESSOR.findall(Path("/proc/cpuinfo").read_text()):
            return " + ".join(sorted(set(models)))
    return platform.processor() or platform.machine()


def release() -> str:
    """The operating system's name and release, which stand for most GPU drivers' versions too."""
    return f"{platform.system()} {platform.release()}"
