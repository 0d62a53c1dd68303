"""State folders as released versions wrote them, with the files that they speak of.

A state folder is full of absolute paths, and of digests made from them. So each is written in one
fixed place, on a made-up machine, and tests unpack it there. To freeze a release, run

    python -m tests.rigs.frozen FORMAT CHECKOUT

with a checkout of that release. A frozen archive is never made again.
"""

import json
import os
import shutil
import sys
import tarfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from filelock import FileLock

from tests.rigs import fake_server
from tests.rigs.files import echo_records, write_model, write_workload

ARCHIVES = Path(__file__).parents[1] / "store"
SERVICE = "llama-server -m big.gguf -c 16384 -np 1 --port 8123"
INPUTS = ["--workload", "work.jsonl", "--space", "space.toml"]
# The flags are frozen with the rest, since they are part of the build's fingerprint.
_SERVER = """#!/bin/sh
test "$1" = --help && exec cat "$(dirname "$0")/help.txt"
exec "$FAKE_PYTHON" -IS "$FAKE_SERVER" "$@"
"""
_CRONTAB = """#!/bin/sh
if test "$1" = -; then cat > "$HOME/crontab"; else cat "$HOME/crontab"; fi
"""


@contextmanager
def thawed(version, monkeypatch):
    with _at_home(version, monkeypatch) as home:
        with tarfile.open(ARCHIVES / f"state-{version}.tar.gz") as archive:
            archive.extractall(home, filter="tar")
        yield home


@contextmanager
def _at_home(version, monkeypatch):
    home = Path(f"/tmp/spectune-format-{version}")
    with FileLock(f"{home}.lock"):
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(mode=0o700)
        monkeypatch.chdir(home)
        monkeypatch.setattr(
            "tuner.run.fingerprint.describe_host", lambda: "Linux, 8 cores, 32 GiB RAM"
        )
        monkeypatch.setattr("platform.node", lambda: "desk")
        for name, value in {
            "HOME": home,
            "SPECTUNE_HOME": home / "state",
            "PATH": f"{home}/bin:/usr/bin:/bin",
            "FAKE_PYTHON": sys.executable,
            "FAKE_SERVER": fake_server.__file__,
            "FAKE_SECONDS": 0.02,
            "FAKE_GAINS": json.dumps({"ngram-simple": 10}),
            "FAKE_FAULTS": json.dumps({"ngram-mod": "crash"}),
        }.items():
            monkeypatch.setenv(name, str(value))
        try:
            yield home
        finally:
            monkeypatch.chdir("/")
            shutil.rmtree(home)


def _write_inputs():
    Path("bin").mkdir()
    for name, text in {"llama-server": _SERVER, "crontab": _CRONTAB}.items():
        Path("bin", name).write_text(text)
        Path("bin", name).chmod(0o755)
    Path("bin/help.txt").write_text(fake_server.help_text())
    Path("crontab").touch()
    Path("space.toml").write_text(
        "[drafters.ngram-simple]\nlookup = 4\nn_max = 16\n"
        "[drafters.ngram-mod]\nlookup = 24\nn_max = 64\nn_min = 48\n"
    )
    write_workload(Path("work.jsonl"), echo_records(12))
    os.utime(write_model(Path("big.gguf")), (1_700_000_000, 1_700_000_000))


def _use(monkeypatch):
    """A service with its exports and its timer, a name that was taken over, and stopped runs."""
    import tuner
    from tuner.cli.app import run_command
    from tuner.core.events import TrialFinished

    def spectune(*words):
        assert run_command(words) == 0

    def interrupt(event):
        if isinstance(event, TrialFinished) and event.trial.step == "search":
            raise KeyboardInterrupt

    spectune("--from", f"{SERVICE} --api-key example", "--name", "coder", *INPUTS)
    for target, file in (("sh", "coder.sh"), ("systemd", "coder.service"), ("json", "coder.json")):
        spectune("export", "--to", target, "--output", file)
    spectune("export", "--to", "llama-swap", "--pick", "smallest", "--output", "swap.yaml")
    spectune("retune", "--force")
    spectune("report", "--output", "report.html")
    with monkeypatch.context() as timer:
        timer.setattr(sys, "executable", "/usr/bin/python3")
        timer.setattr("tuner.schedule.job.__file__", "/site-packages/tuner/schedule/job.py")
        timer.delenv("TMPDIR", raising=False)
        hooks = ["--before", "true", "--after", f"true {'long enough for a script ' * 40}"]
        spectune("schedule", "coder", "--using", "cron", *hooks)
    spectune("retune", "coder", "--unattended")

    spectune("--from", SERVICE, *INPUTS)
    spectune("export", "--to", "sh", "--output", "serve.sh")
    spectune("big.gguf", *INPUTS)

    options = {"workload": "work.jsonl", "space": "space.toml", "on_event": interrupt}
    tuner.tune(from_command=f"{SERVICE} --api-key example", name="coder", **options)
    tuner.tune("big.gguf", name="plain", **options)


def _freeze(version, checkout):
    sys.path.insert(0, checkout)
    with pytest.MonkeyPatch.context() as monkeypatch, _at_home(version, monkeypatch):
        monkeypatch.setenv("SPECTUNE_NO_RETAKES", "1")
        _write_inputs()
        _use(monkeypatch)
        assert sys.modules["tuner"].__file__.startswith(checkout)
        with tarfile.open(ARCHIVES / f"state-{version}.tar.gz", "x:gz") as archive:
            for name in sorted(set(os.listdir()) - {".cache"}):
                archive.add(name)


if __name__ == "__main__":
    _freeze(sys.argv[1], os.path.abspath(sys.argv[2]))
