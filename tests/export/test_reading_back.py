"""What spectune writes for a shell means the same to that shell, and to --from."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.export.test_shell import REPORT
from tests.rigs.processes import needs_posix
from tests.rigs.profiles import real_profile
from tuner.command.pasted import read_command_file
from tuner.core.command import Command
from tuner.core.config import Config
from tuner.export.shell import shell_command
from tuner.export.targets import TARGETS

VALUES = ["it's", '{"a": "b c"}', "$x ${y} `z` %w% @v", "3,2", "1kb", "a\\", "\u2019\U0001f600", ""]
COMMAND = Command(
    ["nice", "/a b/srv", *(word for value in VALUES for word in ("--grammar", value))],
    {"GGML_X": "a 'b' $c"},
    ["LLAMA_ARG_A", "LLAMA_ARG_B"],
    ["LLAMA_API_KEY"],
    Config("m"),
    server_index=1,
)


@pytest.mark.parametrize(
    ("target", "name"), [("sh", "a.sh"), ("ps1", "a.ps1"), ("llama-swap", "a.yaml")]
)
@needs_posix
def test_an_export_reads_back_as_its_command(target, name):
    profile = real_profile()
    Path(name).write_text(TARGETS[target].render(replace(profile, recommended=COMMAND)).text)
    read = read_command_file(Path(name))
    assert [*read.wrapper, read.program, *read.words] == COMMAND.argv
    assert read.variables == COMMAND.env | {"LLAMA_API_KEY": ""}
    assert sorted(read.unset) == COMMAND.unset


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not installed")
@needs_posix
def test_powershell_passes_on_every_word_and_demands_the_key(monkeypatch):
    values = [*VALUES, "--top-k", "-x.y", "a\tb\x1b"]
    argv = [sys.executable, "-ISc", REPORT, *values]
    line = shell_command(replace(COMMAND, argv=argv, shell="powershell"))
    refused = subprocess.run(["pwsh", "-NoProfile", "-c", line], capture_output=True)
    assert (refused.returncode, refused.stdout) == (1, b"")
    monkeypatch.setenv("LLAMA_API_KEY", "k")
    monkeypatch.setenv("LLAMA_ARG_A", "stale")
    arguments, env = json.loads(subprocess.check_output(["pwsh", "-NoProfile", "-c", line]))
    assert (arguments, env["GGML_X"], env.get("LLAMA_ARG_A")) == (values, "a 'b' $c", None)
