import json
import os
import subprocess
import sys
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.rigs.processes import needs_posix
from tuner.core.command import Command
from tuner.core.config import Config
from tuner.export.shell import shell_command

REPORT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)


def run(words=(), *, program=sys.executable, env=None, unset=(), requires=(), ambient=None):
    argv = [program, "-ISc", REPORT, *words]
    line = shell_command(Command(argv, env or {}, list(unset), list(requires), Config("m")))
    assert line.isprintable()
    environment = {**os.environ, **(ambient or {})}
    return subprocess.run(["bash", "-c", line], env=environment, capture_output=True)


@given(
    st.lists(TEXT | st.sampled_from(["$(id)", "`id`", "'", "a b", "\x1b[2J", "~"]), max_size=3),
    TEXT,
)
@needs_posix
def test_any_text_reaches_the_program_unchanged(words, value):
    arguments, environment = json.loads(run(words, env={"VALUE": value}).stdout)
    assert (arguments, environment["VALUE"]) == (words, value)


@needs_posix
def test_stale_variables_are_unset_whatever_the_servers_path():
    program = Path("a=b").absolute()
    program.symlink_to(sys.executable)
    for path in (sys.executable, str(program)):
        result = run(program=path, unset=["STALE"], ambient={"STALE": "1", "KEPT": "1"})
        assert json.loads(result.stdout)[1].keys() & {"STALE", "KEPT"} == {"KEPT"}


@needs_posix
def test_the_command_will_not_start_without_its_key():
    refused = run(requires=["LLAMA_API_KEY"], unset=["STALE"])
    assert (refused.returncode != 0, refused.stdout) == (True, b"")
    started = run(requires=["LLAMA_API_KEY"], ambient={"LLAMA_API_KEY": "k"})
    assert json.loads(started.stdout)[1]["LLAMA_API_KEY"] == "k"
