"""`spectune run`."""

import json
import re
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from benchmarks.timing import call
from tests.rigs.exported import MEASURED, profile_with, write_program, write_reporter
from tests.rigs.tiny_model import write_tiny_model
from tuner.store.profiles import save_profile

ROOT = Path(__file__).parents[2]


@pytest.fixture
def changes(monkeypatch):
    found = []
    monkeypatch.setattr("tuner.run.retuning.replanning.what_changed", lambda profile: found)
    return found


def test_the_server_gets_its_command_and_the_words_after_the_dashes(spectune, changes, monkeypatch):
    monkeypatch.setenv("STALE", "1")
    save_profile(profile_with([write_reporter(), "-c", "1"], env={"A": "1"}, unset=["STALE"]))
    result = spectune("run", "--", "--port", "81")
    arguments, env = json.loads(next(s for s in result.err.splitlines() if s.startswith("[[")))
    assert (arguments, env["A"], "STALE" in env) == (["-c", "1", "--port", "81"], "1", False)
    assert (result.status, "exited with status 7" in result.err) == (1, True)
    assert "is stale" not in result.err


def test_a_stale_profile_still_serves_after_a_warning(spectune, changes):
    changes.append("The build changed.")
    save_profile(profile_with([write_program("s", "echo served")]))
    result = spectune("run")
    assert result.status == 0
    assert re.search(r"spectune retune tuned.*The build changed.*served", result.err, re.DOTALL)


def test_nothing_starts_without_the_key_or_the_server(spectune, changes):
    save_profile(profile_with([write_program("s", "touch ran")], requires=["LLAMA_API_KEY"]))
    result = spectune("run")
    assert (result.status, "is not set" in result.err, Path("ran").exists()) == (2, True, False)
    save_profile(profile_with("/absent/llama-server"))
    result = spectune("run")
    assert (result.status, "--server PATH" in result.err) == (2, True)


def test_kept_drafts_are_counted_by_tokens_and_set_against_the_tuned_share(spectune, changes):
    log = (
        "draft acceptance rate = 1.00000 (  100 accepted /   100 generated)\n"
        "\x1b[2Jslot 0 | draft acceptance = 0.10000 (  290 accepted /  2900 generated), mean len"
    )
    profile = profile_with([write_program("s", f"echo '{log}'")])
    speed = replace(MEASURED.confirmation.finalist_speed, acceptance=0.8)
    race = replace(profile.confirmation, finalist=profile.recommended.config, finalist_speed=speed)
    save_profile(replace(profile, confirmation=race))
    result = spectune("run")
    assert "13% (390 of 3000 tokens in 2 requests); 80% when tuned" in result.out
    assert (result.err.count("Far fewer drafts"), "\x1b" in result.err) == (1, False)


@pytest.mark.live
def test_a_real_servers_drafts_are_reported_while_it_serves(real_server, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    model = write_tiny_model(Path("m.gguf").absolute(), blocks=1, feed_forward=64)
    flags = "-c 512 -np 1 -t 1 -td 1 --spec-type draft-simple --draft-p-min 0 --host 127.0.0.1"
    save_profile(profile_with([real_server, "-m", model, "-md", model, *flags.split()]))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tuner", "run", "--", "--port", str(port)]
    log = Path("log")
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as run:

        def wait_for(text):
            deadline = time.monotonic() + 120
            while text not in log.read_text():
                assert (run.poll(), time.monotonic() < deadline) == (None, True), log.read_text()
                time.sleep(0.05)

        try:
            wait_for("listening on")
            body = {"prompt": "a b c", "max_tokens": 32, "temperature": 0}
            timings = call(f"http://127.0.0.1:{port}/v1/completions", body)["timings"]
            wait_for(f"({timings['draft_n_accepted']} of {timings['draft_n']} tokens in 1 request)")
            family = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.send_signal(signal.SIGTERM)
    assert (run.returncode, "Drafts kept in all" in log.read_text()) == (130, True)
    assert psutil.wait_procs(family, timeout=10)[1] == []
