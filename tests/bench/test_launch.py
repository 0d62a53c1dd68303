"""Faults that a real llama-server cannot be made to show, on the fake one."""

import json
import os
import shlex
import stat
import sys
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.rigs import fake_server
from tests.rigs.processes import write_script
from tuner.bench import launch as launching
from tuner.bench import launch as pacing
from tuner.bench import servers
from tuner.bench.hooks import hooks
from tuner.bench.launch import Launch, Launcher
from tuner.bench.live import LiveBench
from tuner.bench.servers import Servers
from tuner.core.config import Drafter
from tuner.core.measurement import Outcome
from tuner.core.protocols import Limits
from tuner.core.request import Request
from tuner.core.timing import by_request, speed_of
from tuner.core.wishes import Wishes
from tuner.llama.engine import Program
from tuner.llama.logs import first_error
from tuner.run.plan import make_plan

FAKE = shlex.join([sys.executable, "-IS", fake_server.__file__])
REQUEST = Request("line 1", {"prompt": "a secret", "max_tokens": 20})


@pytest.fixture
def launch(fake):
    def run(fault=None, *, script=None, load_seconds=60, work=lambda c: c.complete(REQUEST)):
        fake.set(faults={"-m": fault})
        server = write_script(Path("wrapper").absolute(), script) if script else fake.server
        argv = [str(server), "-m", str(fake.model)]
        limits = Limits(deadline=1e18, request_seconds=1800)
        return Launcher(
            Program(argv), [], os.environ, 0, limits, load_seconds, lambda pids: None
        ).run(work)

    return run


@pytest.fixture
def measure(fake):
    def run(log_folder=None, **changes):
        plan = make_plan(Wishes(fake.model))
        bench = LiveBench(Servers(plan.template, plan.scenario))
        bench.servers.log_folder = log_folder
        config = replace(plan.template.baseline, **changes)
        return bench.measure(config, [REQUEST], Limits(bench.now() + 60, 30), lambda _: True)

    return run


@contextmanager
def listener():
    """Answers anything with success, and gives its port and what it was asked."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(f"{self.command} {self.path}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_CONNECT = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_port, asked
        finally:
            server.shutdown()


def test_a_silent_exit_is_a_crash_with_its_status(launch):
    failed = launch("silent-exit")
    assert (failed.outcome, failed.reason) == (Outcome.CRASHED, "the server exited with status 1")


def test_a_quick_exit_that_lost_its_log_is_tried_again_and_an_explained_one_is_not(fake, launch):
    failed = launch("no-load", script=f'[ -e once ] && exec {FAKE} "$@"; touch once; exit 1')
    assert ("missing tensor" in failed.reason, len(fake.journal("argv"))) == (True, 1)


def test_a_stuck_load_times_out_and_a_slow_one_does_not(fake, launch):
    stuck = launch("stuck-loading", load_seconds=0.5)
    assert (stuck.outcome, stuck.reason[:13]) == (Outcome.TIMED_OUT, "still loading")
    slow = launch("slow-disk", load_seconds=2.5)
    assert (slow.outcome, slow.load_seconds > 2.5) == (Outcome.OK, True)
    assert not fake.survivors()


def test_a_hang_is_caught_at_the_launchs_own_pace_before_any_speed_is_known(launch, monkeypatch):
    def work(client):
        client.complete(REQUEST.cut_to(4))
        client.complete(REQUEST)

    monkeypatch.setattr(pacing, "_LEAST_SECONDS", 0.2)
    assert launch("hang", work=work).outcome is Outcome.TIMED_OUT


def test_a_slow_machine_gets_a_longer_wait(fake, launch, monkeypatch):
    monkeypatch.setattr(pacing, "_LEAST_SECONDS", 0.01)
    fake.set(seconds=0.3)
    assert launch(work=lambda c: [c.complete(REQUEST) for _ in "ab"]).outcome is Outcome.OK


def test_a_crash_is_not_blamed_on_what_the_load_complained_of(launch):
    complaints = "echo 'failed to allocate a pool; going on'; echo 'tensor not found, using zeros'"
    failed = launch("crash", script=f'{complaints}; exec {FAKE} "$@"')
    assert (failed.outcome, failed.reason[:11]) == (Outcome.CRASHED, "GGML_ASSERT")


def test_an_abort_is_blamed_on_its_own_line_and_never_on_the_debugger():
    abort = "ngram-map.cpp:236: map.idx_last_check > cur_len: 137 > 134"
    debugger = "30\t../linux/wait4.c: No such file or directory.\n#1  0x7f in error () at a.c:3\n"
    assert first_error(f"{debugger}/build/work/common/{abort}\n") == abort
    assert first_error(debugger) is None


def test_colours_in_a_log_stay_out_of_the_reason(launch):
    failed = launch(script=r"printf '\033[31merror: no such device\033[0m\n'; exit 1")
    assert failed.reason == "error: no such device"


def test_a_stranger_on_every_port_gets_no_prompt_even_if_our_child_lives_on(launch, monkeypatch):
    monkeypatch.setattr(launching, "_PROOF_SECONDS", 0.1)
    with listener() as (port, asked):
        monkeypatch.setattr(launching, "free_port", lambda: port)
        failed = launch(script="exec sleep 600")
    assert (failed.outcome, set(asked)) == (Outcome.CRASHED, {"GET /health"})
    assert f"port {port}" in failed.reason


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux deals out a shared port")
def test_a_port_shared_with_another_server_is_given_up(fake, launch, monkeypatch):
    sharing = (
        "import runpy, socketserver, sys; socketserver.TCPServer.allow_reuse_port = True; "
        f"runpy.run_path({fake_server.__file__!r}, run_name='__main__')"
    )
    monkeypatch.setattr(ThreadingHTTPServer, "allow_reuse_port", True)
    with listener() as (port, asked):
        ports = [launching.free_port(), port]
        monkeypatch.setattr(launching, "free_port", ports.pop)
        done = launch(script=f'exec {shlex.join([sys.executable, "-ISc", sharing])} "$@"')
    assert (done.outcome, ports) == (Outcome.OK, [])
    assert set(asked) <= {"GET /health"}


def test_a_server_is_known_by_its_socket_or_else_by_its_own_word(fake, launch):
    assert launch(script=f'{FAKE} "$@" 2>/dev/null').outcome is Outcome.OK
    assert launch(script=f'({FAKE} "$@" &); exec sleep 600').outcome is Outcome.OK  # no descendant
    assert not fake.survivors()


def test_a_flood_of_output_is_bounded_and_keeps_both_ends(launch):
    flooded = launch("chatty")
    assert flooded.outcome is Outcome.OK
    assert len(flooded.log) < 2.1 * 2**20
    assert "server is listening" in flooded.log[:200]
    assert "one more line" in flooded.log[-100:]


def test_one_token_replies_do_not_look_fast(fake, measure):
    fake.set(seconds=0.2, faults={"ngram-mod": "one-token"})
    whole, cut = measure().samples, measure(drafters=(Drafter("ngram-mod"),)).samples
    speed = speed_of([cut], by_request(whole))
    assert speed.generation_tokens_per_second is None
    assert speed.seconds_per_request >= whole[0].decode_seconds


def test_only_a_failed_launchs_log_is_kept_and_only_for_its_owner(fake, measure):
    folder = Path("state/logs").absolute()
    assert (measure(folder).log, folder.exists()) == (None, False)
    fake.set(faults={"-m": "crash"})
    kept = Path(measure(folder).log)
    assert list(folder.iterdir()) == [kept]
    assert (stat.S_IMODE(kept.stat().st_mode), stat.S_IMODE(folder.stat().st_mode)) == (
        0o600,
        0o700,
    )
    assert kept.read_text().startswith(str(fake.server))
    assert "GGML_ASSERT" in kept.read_text()


def test_only_the_latest_logs_are_kept():
    folder = Path("logs")
    folder.mkdir()
    (folder / "notes.txt").touch()
    paths = []
    for number in range(60):
        paths.append(servers._save_log(folder, Launch(argv=["server"], log=f"log {number}")))
        os.utime(paths[-1], (number, number))
    assert {p.name for p in folder.iterdir()} == {"notes.txt", *(Path(p).name for p in paths[10:])}


def test_a_launch_and_its_hooks_need_no_disk(fake, measure, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr(tempfile, "tempdir", "file/tmp")
    with hooks("true", "touch restarted", pytest.fail):
        assert measure(Path("file/logs")).outcome is Outcome.OK
        fake.set(faults={"-m": "crash"})
        failed = measure(Path("file/logs"))
    assert (failed.reason[:11], failed.log) == ("GGML_ASSERT", None)
    assert Path("restarted").exists()


def test_a_proxy_that_would_take_the_prompts_hears_nothing(fake, spectune, monkeypatch):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with listener() as (port, asked):
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
            for spelling in (name, name.lower()):
                monkeypatch.setenv(spelling, f"http://127.0.0.1:{port}")
        result = spectune(fake.model, "--workload", fake.workload, "--", "--spec-type", "none")
    assert (result.status, asked) == (0, [])
    assert "Stock list" in json.dumps(fake.journal("body"))
