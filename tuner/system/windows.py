"""Processes, signals, files and hardware details on Windows. `posix.py` documents each name."""

import ctypes
import getpass
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_size_t, c_ulong, c_void_p
from pathlib import Path
from typing import IO, Any

assert sys.platform == "win32"

USUAL_SHELL = "powershell"
CONDA_PROGRAMS = "Library/bin"
COLLECTS_TIMES = False

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = c_void_p
_EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _CREATE_SUSPENDED = 9, 0x2000, 0x4
_NO_ERROR_DIALOGS = 0x0001 | 0x0002
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 0x1
_CLOSE_EVENT, _CLOSING_SECONDS = 2, 10  # Windows itself waits about five seconds
_REPLACING_TRIES, _RETRY_SECONDS, _UNDOING_SECONDS = 10, 0.05, 30
_STATUSES = {
    0xC0000135: "lacks a DLL, such as CUDA's runtime (the cudart zip) or the Visual C++ runtime",
    0xC0000139: "found a DLL of another version, perhaps from another build on PATH",
    0xC000007B: "found a DLL for another processor",
    0xC000001D: "uses an instruction that this processor lacks",
    0xC0000005: "crashed with an access violation",
}
_WAIT_THEN_RUN = """
import subprocess, sys, time
time.sleep(0 if sys.stdin.buffer.read() else 2)
is_shell, *words = sys.argv[1:]
command = words[0] if is_shell else words
sys.exit(subprocess.call(command, shell=bool(is_shell), stdin=subprocess.DEVNULL))
"""
_RUN_HOLDING_STDOUT = """
import subprocess, sys
sys.exit(subprocess.call(sys.argv[1], shell=True, stdout=sys.stderr))
"""
_open_jobs: set[int] = set()


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", c_ulong),
        ("working_set", c_size_t * 2),
        ("processes", c_ulong),
        ("affinity", c_size_t),
        ("classes", c_ulong * 2),
        ("transfers", ctypes.c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


class ProcessTree:
    """A job object, whose processes Windows ends when spectune's handle to it closes."""

    def __init__(self, undo: Sequence[str], env: Mapping[str, str]) -> None:
        self._env, limits = env, _Limits(flags=_KILL_ON_JOB_CLOSE)
        self._job = _checked(_kernel.CreateJobObjectW(None, None))
        information = _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        _checked(_kernel.SetInformationJobObject(c_void_p(self._job), *information))
        _open_jobs.add(self._job)
        self._undoer = (
            _start_apart(_WAIT_THEN_RUN, ["", *undo], env=env, stdin=subprocess.PIPE)
            if undo
            else None
        )

    def start(self, argv: Sequence[str]) -> subprocess.Popen[bytes]:
        """Keeps the program suspended until it is in the job, so that no child can escape."""
        _kernel.SetErrorMode(_NO_ERROR_DIALOGS)  # or a missing DLL would wait for a click
        process = subprocess.Popen(
            argv,
            env=self._env,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
        )
        handle = c_void_p(int(vars(process)["_handle"]))
        try:
            _checked(_kernel.AssignProcessToJobObject(c_void_p(self._job), handle))
            ctypes.WinDLL("ntdll").NtResumeProcess(handle)
        except BaseException:
            process.kill()
            raise
        return process

    def take_in(self, pids: Iterable[int]) -> None:
        """Descendants are in the job already."""

    def close(self) -> None:
        _open_jobs.discard(self._job)
        _kernel.CloseHandle(c_void_p(self._job))
        with suppress(subprocess.TimeoutExpired):
            if self._undoer:
                self._undoer.communicate(b"\n", timeout=_UNDOING_SECONDS)


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def describe_exit(status: int) -> str:
    if meaning := _STATUSES.get(code := status & 0xFFFFFFFF):
        return f"exited with status 0x{code:X}: it {meaning}"
    return f"exited with status {status}"


def program_names(name: str) -> list[str]:
    endings = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
    if os.path.splitext(name)[1].lower() in filter(None, endings):
        return [name]
    return [name + each for each in dict.fromkeys([".exe", *endings]) if each]


def start_shell(command: str, log: IO[bytes], held: IO[bytes] | None) -> subprocess.Popen[bytes]:
    return _start_apart(_RUN_HOLDING_STDOUT, [command], stdout=held or log, stderr=log)


def start_afterwards(command: str, log: IO[bytes]) -> subprocess.Popen[bytes]:
    return _start_apart(
        _WAIT_THEN_RUN, ["shell", command], stdin=subprocess.PIPE, stdout=log, stderr=log
    )


def _start_apart(script: str, words: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a Python script in a hidden console of its own, which outlives spectune's console.

    It uses the base interpreter, since a virtual environment's python.exe is a launcher that ends
    its children when it ends.
    """
    argv = [vars(sys).get("_base_executable") or sys.executable, "-I", "-c", script, *words]
    options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
    apart = subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(
            argv, creationflags=apart | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options
        )
    except PermissionError:  # spectune is in a job that lets nothing out
        return subprocess.Popen(argv, creationflags=apart, **options)


def _on_console_event(event: int) -> bool:
    """No signal ends a wait on Windows, so the server that is waited for is ended too."""
    signal_main_thread(signal.SIGINT)
    if event >= _CLOSE_EVENT:  # the process is ended as soon as this returns
        threading.main_thread().join(_CLOSING_SECONDS)
    return True


_HANDLER = ctypes.WINFUNCTYPE(ctypes.c_int, c_ulong)(_on_console_event)


def stop_as_on_ctrl_c() -> None:
    _kernel.SetConsoleCtrlHandler(_HANDLER, True)


def signal_main_thread(number: int) -> None:
    signal.raise_signal(number)
    for job in list(_open_jobs):
        _kernel.TerminateJobObject(c_void_p(job), 1)


def make_private(path: Path) -> None:
    icacls = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "icacls.exe")
    argv = [str(icacls), str(path), "/inheritance:r", "/grant:r", f"{getpass.getuser()}:F"]
    subprocess.run(argv, capture_output=True, stdin=subprocess.DEVNULL)  # FAT disks have no ACLs


def own_folder_in(temporary: Path) -> Path:
    """The folder needs no user id in its name, since each user has their own temporary folder."""
    (temporary / "spectune").mkdir(exist_ok=True)
    return temporary / "spectune"


def move_over(draft: Path, path: Path) -> None:
    """Replaces `path`, or overwrites it in place if another program keeps it open.

    Windows cannot replace an open file, but can as a rule write to it.
    """
    for _ in range(_REPLACING_TRIES):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(_RETRY_SECONDS)
    with path.open("r+b") as file:
        file.write(draft.read_bytes())
        file.truncate()
    draft.unlink()


@contextmanager
def staying_awake() -> Iterator[None]:
    _kernel.SetThreadExecutionState(c_ulong(_CONTINUOUS | _SYSTEM_REQUIRED))
    try:
        yield
    finally:
        _kernel.SetThreadExecutionState(c_ulong(_CONTINUOUS))


def allowed_cores() -> int | None:
    import psutil

    return len(psutil.Process().cpu_affinity())


def processor_name() -> str:
    return platform.processor() or platform.machine()


def release() -> str:
    return f"{platform.system()} {platform.version()}"
