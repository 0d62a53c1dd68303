import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tuner import InputError
from tuner.bench.hooks import hooks


def test_before_runs_first_and_after_runs_last_even_on_an_interrupt():
    def interrupted():
        with hooks("echo before >> order", "echo after >> order", pytest.fail):
            assert Path("order").read_text() == "before\n"
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert Path("order").read_text() == "before\nafter\n"


def test_a_failed_before_stops_the_run_and_after_still_runs():
    notes = []
    with (
        pytest.raises(InputError, match=r"status 3 \(no such unit\)"),
        hooks("echo no such unit; exit 3", "exit 4", notes.append),
    ):
        pytest.fail("the run went on")
    assert notes == ["The --after command exited with status 4."]


def test_a_server_that_after_starts_is_left_running_apart_from_the_terminal():
    with hooks(None, "sleep 60 & echo $! > pid", pytest.fail):
        pass
    server = psutil.Process(int(Path("pid").read_text()))
    session = os.getsid(server.pid)
    server.kill()
    assert session != os.getsid(0)


def test_after_runs_when_spectune_is_killed():
    script = (
        "import os; from tuner.bench.hooks import hooks\n"
        "with hooks(None, 'touch restarted', print): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    deadline = time.monotonic() + 30
    while not Path("restarted").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert Path("restarted").exists()
