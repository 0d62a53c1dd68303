"""Reads units with systemd's own parser, which needs no running manager."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd-analyze is not on PATH"
)


def verify(*units):
    """Fails on any complaint about the units, and returns systemd's account of them."""
    command = ["systemd-analyze", "--user", "--man=no", "verify", *map(os.path.abspath, units)]
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "XDG_RUNTIME_DIR": home}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert not any(os.path.basename(unit) in done.stderr for unit in units), done.stderr
        env["SYSTEMD_LOG_LEVEL"] = "debug"
        return subprocess.run(command, env=env, capture_output=True, text=True).stdout


def commands_of(account, key):
    """The argv of each command under `key`, such as ExecStart. `$$` is the last to be undone."""
    commands, is_ours = [], False
    for line in map(str.strip, account.splitlines()):
        if line.startswith("-> "):
            is_ours = line == f"-> {key}:"
        elif is_ours and line.startswith("Command Line: "):
            tokens = re.findall(r'"((?:\\.|[^"\\])*)"|(\S+)', line.removeprefix("Command Line: "))
            words = [bare or re.sub(r"\\(.)", r"\1", quoted) for quoted, bare in tokens]
            assert not any("$" in word.replace("$$", "") for word in words)
            commands.append([word.replace("$$", "$") for word in words])
    return commands
