import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.rigs.processes import needs_posix
from tuner import InputError
from tuner.bench.hooks import hooks


@needs_posix
def test_before_runs_first_and_after_runs_last_even_on_an_interrupt():
    def interrupted():
        with hooks("echo before >> order", "echo after >> order", pytest.fail):
            assert Path("order").read_text() == "before\n"
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert Path("order").read_text() == "before\nafter\n"


@needs_posix
def test_a_failed_before_stops_the_run_and_after_still_runs():
    notes = []
    with (
        pytest.raises(InputError, match=r"status 3 \(no such unit\)"),
        hooks("echo no such unit; exit 3", "exit 4", notes.append),
    ):
        pytest.fail("the run went on")
    assert notes == ["The --after command exited with status 4."]


@needs_posix
def test_a_server_that_after_starts_is_left_running_apart_from_the_terminal():
    with hooks(None, "sleep 60 & echo $! > pid", pytest.fail):
        pass
    server = psutil.Process(int(Path("pid").read_text()))
    session = os.getsid(server.pid)
    server.kill()
    assert session != os.getsid(0)


@needs_posix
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


@pytest.mark.parametrize("stop", ["INT", "KILL"])
@needs_posix
def test_after_comes_last_when_spectune_is_stopped_during_before(stop):
    script = (
        "import os, signal; from tuner.bench.hooks import hooks\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"before = f'sleep 0.3; kill -{stop} {{os.getpid()}}; sleep 3; echo stopped >> order'\n"
        "with hooks(before, 'echo started >> order', print): open('order', 'a').write('ran')"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode
    assert order_once_it_has(2) == ["stopped", "started"]


def test_a_before_that_hangs_is_stopped_and_cannot_act_later(monkeypatch):
    monkeypatch.setattr("tuner.bench.hooks._BEFORE_SECONDS", 0.3)
    with (
        pytest.raises(InputError, match="was stopped"),
        hooks("(sleep 1; echo stopped >> order); true", "echo started >> order", pytest.fail),
    ):
        pytest.fail("the run went on")
    time.sleep(1.5)
    assert order_once_it_has(1) == ["started"]


@needs_posix
def test_what_before_leaves_running_does_not_hold_up_after():
    with hooks("sleep 60 & echo $! > pid", "echo started >> order", pytest.fail):
        pass
    psutil.Process(int(Path("pid").read_text())).kill()
    assert order_once_it_has(1) == ["started"]


def order_once_it_has(lines):
    order, deadline = Path("order"), time.monotonic() + 30
    order.touch()
    while len(order.read_text().split()) < lines and time.monotonic() < deadline:
        time.sleep(0.1)
    return order.read_text().split()
