import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tuner import load_profile


@contextmanager
def stuck_in_a_trial(fake):
    """A run whose third timed launch hangs, and ignores a polite request to stop."""
    fake.set(seconds=0.1, gains={"ngram-simple": 10}, faults={"ngram-mod": "hang"})
    Path("two.toml").write_text("[drafters.ngram-simple]\n[drafters.ngram-mod]")
    command = [sys.executable, "-m", "tuner", fake.model, "--workload", fake.workload, "--json"]
    command += ["--space", "two.toml"]
    # A background job inherits ignored signals, which a user's foreground one does not.
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        try:
            while not _is_stuck(fake):
                assert process.poll() is None
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def _is_stuck(fake):
    hung = [launch["pid"] for launch in fake.journal("argv") if "ngram-mod" in launch["argv"]]
    return sum(entry["pid"] in hung for entry in fake.journal("body")) == 2


@pytest.mark.parametrize("request_to_stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_prints_and_saves_the_best_so_far(fake, request_to_stop):
    with stuck_in_a_trial(fake) as process:
        process.send_signal(request_to_stop)
        printed = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, printed["verdict"]) == (130, "unconfirmed")
    assert "ngram-simple" in printed["recommended"]["argv"]
    assert load_profile().recommended.argv == printed["recommended"]["argv"]
    assert not fake.survivors()


def test_no_server_outlives_a_killed_run(fake):
    with stuck_in_a_trial(fake) as process:
        process.kill()
    assert not fake.survivors()
