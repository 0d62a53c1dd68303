import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.processes import eventually, is_alive, needs_posix, write_script
from tests.rigs.tiny_model import write_tiny_model
from tuner.llama.process import run_child

STUBBORN = "sh -c 'trap \"\" TERM HUP; echo $$ > pid; exec sleep 600'"
OWNER = """
import os, sys, time
from tuner.llama import process
with process.run_child([sys.argv[1]], os.environ) as child:
    while not os.path.exists("pid"):
        time.sleep(0.01)
    child.tree.take_in(member.pid for member in child.family())
    print(flush=True)
    time.sleep(600)
"""
OWN_GROUP = f"{sys.executable} -ISc 'import os, sys; os.setsid(); os.execvp(\"sh\", sys.argv[1:])'"


def server_pid():
    return int(eventually(lambda: Path("pid").exists() and Path("pid").read_text()))


def kill_the_owner(script):
    wrapper = write_script(Path("wrapper").absolute(), script)
    command = [sys.executable, "-c", OWNER, wrapper]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        pid = server_pid()
        owner.kill()
    return pid


@pytest.mark.parametrize(
    "script",
    [f"{STUBBORN}; exit", f"{OWN_GROUP} {STUBBORN}; exit"],
    ids=["behind a wrapper", "in a group of its own"],
)
def test_a_server_that_ignores_signals_dies_with_a_killed_owner(script):
    pid = kill_the_owner(script)
    eventually(lambda: not is_alive(pid), seconds=3)


def test_a_wrapper_that_passes_signals_on_hears_from_a_killed_owners_guard():
    kill_the_owner("trap 'touch asked; exit' TERM; echo $$ > pid; sleep 600 & wait")
    eventually(Path("asked").exists)


@pytest.mark.live
def test_a_real_server_dies_with_a_killed_owner(real_server):
    write_tiny_model(Path("tiny.gguf"), blocks=1, feed_forward=64)
    pid = kill_the_owner(
        f"{real_server} -m tiny.gguf -t 1 --port 0 2>log &\n"
        "until grep -q listening log; do sleep 0.05; done; echo $! > pid; wait"
    )
    eventually(lambda: not is_alive(pid), seconds=3)


@needs_posix
def test_a_whole_family_is_gone_before_the_next_launch():
    with run_child(["sh", "-c", f"{OWN_GROUP} {STUBBORN}; exit"], os.environ):
        pid = server_pid()
    assert not is_alive(pid)


@needs_posix
def test_a_second_request_to_stop_comes_before_a_kill():
    script = "import signal, sys, time\n"
    script += "signal.signal(15, lambda *_: signal.signal(15, signal.SIG_DFL))\n"
    script += "print('ready', flush=True); time.sleep(600)"
    with run_child([sys.executable, "-ISc", script], os.environ) as child:
        eventually(lambda: child.output)
    assert child.process.returncode == -signal.SIGTERM


@needs_posix
def test_lines_are_passed_on_as_they_come_whatever_their_bytes():
    lines = []
    script = r"printf 'one\r\ntwo \377\n' >&2; printf last; exec sleep 600"
    with run_child(["sh", "-c", script], os.environ, lines.append) as child:
        eventually(lambda: len(lines) == 2 and child.output.endswith("last"))
    assert lines == ["one", "two \ufffd", "last"]
