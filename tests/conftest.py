import json
import os
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import psutil
import pytest

from tests.rigs import fake_server
from tests.rigs.files import echo_records, write_model, write_workload
from tests.rigs.processes import skip_without_sh
from tuner.cli.app import run_command
from tuner.demo.downloads import fetch_model, fetch_server
from tuner.llama.environment import is_carried

hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")

# These need POSIX signals, terminals, users or paths throughout, and some cannot even be imported.
collect_ignore = (sys.platform == "win32") * [
    *("bench/test_real_failures.py", "cli/test_app.py", "cli/test_lost_output.py"),
    *("cli/test_signals.py", "hardware/test_drm.py", "run/test_resuming.py", "run/test_sharing.py"),
    *("store/test_database.py", "store/test_frozen_state.py", "test_containers.py"),
]


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own folder and state, and none of the developer's settings."""
    for name in list(os.environ):
        if is_carried(name) or name.startswith(("LLAMA_", "FORCE_COLOR")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPECTUNE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))  # where devices are claimed
    monkeypatch.setenv("SPECTUNE_NO_RETAKES", "1")  # other tests are a load on the machine
    if request.node.get_closest_marker("live"):  # threads that spin starve the tests beside them
        monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    monkeypatch.chdir(tmp_path)


def _skip_a_link(link, *_, **__):
    if not link.name.endswith("current"):  # pytest's own, which it can do without
        pytest.skip("links need a privilege on Windows")


@pytest.fixture(autouse=True, scope="session")
def on_windows():
    """Commands with no sign of their shell are sh's, as elsewhere. Some rigs cannot be made."""
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "win32":
            why = "Windows would write every zero of a hollow model to the disk"
            patch.setattr("benchmarks.twin.hollow._tensors", lambda *_: pytest.skip(why))
            patch.setattr(Path, "symlink_to", _skip_a_link)
            patch.setattr("tuner.core.command.users_shell", lambda: "bash")
        yield


@pytest.fixture(scope="session")
def real_server():
    return fetch_server(print)


@pytest.fixture(scope="session")
def real_model(real_server):
    return fetch_model(print, real_server)


@dataclass
class Fake:
    """A fake llama-server on PATH, behind a wrapper script that stays its parent."""

    server: Path
    model: Path
    workload: Path
    journal_path: Path
    monkeypatch: pytest.MonkeyPatch

    def set(self, **settings):
        for name, value in settings.items():
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            self.monkeypatch.setenv(f"FAKE_{name.upper()}", text)

    def journal(self, having):
        lines = self.journal_path.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if having in entry]

    def survivors(self):
        """The servers still running, after a moment for signals to land."""
        deadline = time.monotonic() + 5
        while True:
            alive = [entry["pid"] for entry in self.journal("argv") if _is_alive(entry["pid"])]
            if not alive or time.monotonic() > deadline:
                return alive
            time.sleep(0.05)


def _is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture
def fake(tmp_path, monkeypatch):
    skip_without_sh()
    server = tmp_path / "bin" / "llama-server"
    server.parent.mkdir()
    program = shlex.join([sys.executable, "-IS", fake_server.__file__])
    server.write_text(f'#!/bin/sh\n{program} "$@"\nexit $?\n')
    server.chmod(0o755)
    monkeypatch.setenv("PATH", f"{server.parent}{os.pathsep}{os.environ['PATH']}")
    journal = tmp_path / "journal"
    journal.touch()
    monkeypatch.setenv("FAKE_JOURNAL", str(journal))
    workload = write_workload(tmp_path / "work.jsonl", echo_records(12))
    return Fake(server, write_model(tmp_path / "big.gguf"), workload, journal, monkeypatch)


@pytest.fixture
def one_trial_space(tmp_path):
    path = tmp_path / "space.toml"
    path.write_text("[drafters.ngram-simple]\nlookup = 4\nn_max = 16\n")
    return path


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def spectune(capsys):
    def run(*words):
        status = run_command([str(word) for word in words])
        return Result(status, *capsys.readouterr())

    return run
