"""An upgrade between two real builds that spell drafting differently."""

import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from tests.rigs.files import echo_records, write_workload
from tests.rigs.profiles import saved_profile
from tests.rigs.tiny_model import write_tiny_model
from tuner.core.config import Drafter
from tuner.demo.downloads import fetch_server

pytestmark = pytest.mark.live


def test_a_profile_follows_a_link_to_a_new_build(spectune, real_server, one_trial_space):
    link = Path("llama-server").absolute()
    link.symlink_to(fetch_server(print, 8646))
    old = saved_profile(
        write_tiny_model(Path("tiny.gguf"), blocks=2, feed_forward=64),
        server=link,
        workload=write_workload(Path("work.jsonl"), echo_records(8, max_tokens=64)),
        space=one_trial_space,
        pinned=["-t", "1"],
        winner={"drafters": (Drafter("ngram-simple", lookup=4, n_max=16),)},
    )
    assert "--draft-max" in old.recommended.argv
    assert spectune("export", "--to", "sh", "--output", "serve.sh").status == 0
    assert spectune("retune", "--check").status == 0

    link.unlink()
    link.symlink_to(real_server)
    assert spectune("retune", "--check").status == 3
    result = spectune("retune", "--budget", "100s", "--json")
    assert result.status == 0, result.err
    assert "--spec-ngram-simple-size-m" in result.json["baseline"]["argv"]
    assert result.json["trials"][0]["outcome"] == "ok"
    assert "--draft-max" not in result.json["recommended"]["argv"]
    assert spectune("retune", "--check").status == 0
    assert reply_from(os.path.abspath("serve.sh"))["tokens_predicted"] == 4


def reply_from(script):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/completion"
    with subprocess.Popen([script, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 60
            while server.poll() is None and time.monotonic() < deadline:
                try:
                    body = {"prompt": "a b c", "n_predict": 4}
                    response = httpx.post(url, json=body, trust_env=False, timeout=30)
                    return response.raise_for_status().json()
                except httpx.HTTPError:
                    time.sleep(0.1)
            pytest.fail("The script did not serve.")
        finally:
            server.kill()
