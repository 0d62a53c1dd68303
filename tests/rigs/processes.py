"""Waits on processes, without assuming that the machine is quick."""

import sys
import time

import psutil
import pytest

needs_posix = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX paths, modes or signals"
)


def eventually(is_so, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := is_so()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return found


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def skip_without_sh():
    if sys.platform == "win32":
        pytest.skip("its stand-in programs are sh scripts")


def write_script(path, text):
    skip_without_sh()
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
