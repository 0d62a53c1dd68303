"""Runs a Python program as if on a twin machine: with its cores and RAM, and on its clock.

inside.py STATE_FILE CORES RAM_MIB FREE_MIB PROGRAM [ARGUMENT...]

On the quick clock, the time that the twin skips passes for the program too, in its clocks and in
its timeouts. The program itself knows nothing of this.
"""

import mmap
import os
import runpy
import select
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

# How often a wait looks at the clock. A look costs processor time, and a late one stretches a wait.
_SOCKET_LOOK_SECONDS, _EVENT_LOOK_SECONDS = 0.005, 0.03


def show_the_host(cores: int, ram_mib: int, free_mib: int) -> None:
    vars(os).update(cpu_count=lambda: cores, sched_getaffinity=lambda pid: set(range(cores)))
    ram = psutil.virtual_memory()._replace(total=ram_mib * 2**20, available=free_mib * 2**20)
    vars(psutil).update(cpu_count=lambda logical=True: cores, virtual_memory=lambda: ram)


def follow_the_quick_clock(state_file: Path) -> None:
    with state_file.open("rb") as file:
        state = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    monotonic, wait, receive = time.monotonic, threading.Event.wait, socket.socket.recv

    def now() -> float:
        return monotonic() + float(struct.unpack_from("d", state)[0])

    def happens(look: Callable[[float], object], seconds: float, look_seconds: float) -> bool:
        deadline = now() + seconds
        while not look(max(min(look_seconds, deadline - now()), 0)):
            if now() >= deadline:
                return False
        return True

    def wait_quickly(event: threading.Event, timeout: float | None = None) -> bool:
        if timeout is None:
            return wait(event)
        return happens(lambda seconds: wait(event, seconds), timeout, _EVENT_LOOK_SECONDS)

    def receive_quickly(link: socket.socket, size: int, flags: int = 0) -> bytes:
        def is_readable(seconds: float) -> object:
            return select.select([link], [], [], seconds)[0]

        timeout = link.gettimeout()
        if timeout and not happens(is_readable, timeout, _SOCKET_LOOK_SECONDS):
            raise TimeoutError("timed out")
        return receive(link, size, flags)

    # Some of the library's modules took the clock under a name of their own when they were loaded.
    for module in list(sys.modules.values()):
        names = [name for name, value in vars(module).items() if value is monotonic]
        vars(module).update(dict.fromkeys(names, now))
    vars(time).update(perf_counter=now)
    threading.Event.wait = wait_quickly  # type: ignore[assignment,method-assign]
    socket.socket.recv = receive_quickly  # type: ignore[assignment,method-assign]
    # A skip looks like a suspend, after which spectune would measure again.
    os.environ["SPECTUNE_NO_RETAKES"] = "1"


if __name__ == "__main__":
    state_file, cores, ram_mib, free_mib, *sys.argv = sys.argv[1:]
    show_the_host(int(cores), int(ram_mib), int(free_mib))
    if os.environ.get("TWIN_CLOCK") == "quick":
        follow_the_quick_clock(Path(state_file))
    runpy.run_path(sys.argv[0], run_name="__main__")
