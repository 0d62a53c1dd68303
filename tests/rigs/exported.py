"""Profiles with any command, and a program that reports how it was started."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from tests.rigs.processes import skip_without_sh
from tests.rigs.profiles import real_profile
from tuner.core.command import Command
from tuner.core.config import Config
from tuner.export.targets import render
from tuner.store.exports import Recipe

MEASURED = real_profile()
AWKWARD_FOLDER = "it's $HOME, 100%"
AWKWARD_WORDS = [
    *(AWKWARD_FOLDER, "$(touch ran)", "`touch ran`", "${HOME}", "%h", "~", "*", "", " ", ";", "#"),
    *('{"a": "b c"}', "C:\\a b\\", '\\"', "\\%", "--%", "\u2019; touch ran", "\u6a21\U0001f999"),
]
_REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)])); sys.exit(7)"


def profile_with(argv, *, drafters=(), name="tuned", env=(), unset=(), requires=(), **fields):
    argv = shlex.split(argv) if isinstance(argv, str) else [str(word) for word in argv]
    config = Config(argv[argv.index("-m") + 1] if "-m" in argv else "", tuple(drafters))
    command = Command(argv, dict(env), list(unset), list(requires), config, **fields)
    return replace(MEASURED, name=name, recommended=command)


def export(profile, target, **options):
    return render(profile, Recipe(profile.name, target, **options))


def write_program(path, body):
    skip_without_sh()
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def write_reporter(path=f"{AWKWARD_FOLDER}/a=b"):
    """It prints its arguments and environment, and exits with status 7."""
    return write_program(path, f'exec {shlex.join([sys.executable, "-ISc", _REPORT])} "$@"')


def report_of(argv, env=None):
    """The reporter's arguments and environment, or None if it was not started."""
    done = subprocess.run(argv, env=env, capture_output=True)
    assert not Path("ran").exists()
    if not done.stdout:
        assert done.returncode != 0
        return None
    assert done.returncode == 7
    return tuple(json.loads(done.stdout))
