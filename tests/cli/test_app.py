import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rigs.profiles import real_profile
from tuner.cli import tune
from tuner.cli.commands import command_names
from tuner.cli.parsing import make_app
from tuner.store.profiles import save_profile

SPECTUNE = [sys.executable, "-m", "tuner"]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


def on_a_terminal(*words, **variables):
    ours, theirs = pty.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm", **variables}
    with subprocess.Popen([*SPECTUNE, *words], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        output = b""
        with suppress(OSError):
            while chunk := os.read(ours, 1 << 16):
                output += chunk
    os.close(ours)
    return output.decode()


def test_the_front_page_has_every_command_and_the_flags_that_the_parser_takes(spectune):
    page = spectune("--help").out
    arguments = make_app(tune.command, {}).assemble_argument_collection()
    taken = {a.name for a in arguments if a.parse and a.name.startswith("--")}
    assert set(re.findall(r"^ +(--[\w-]+)", page, re.M)) == taken | {"--help", "--version"}
    assert all(re.search(rf"^ {name} +[A-Z]", page, re.M) for name in command_names())
    assert (page.isascii(), "[default: 0.08]" in " ".join(page.split())) == (True, True)
    assert spectune("model.gguf", "-h").out == spectune("help").out == page


def test_the_front_page_imports_no_library_and_no_command():
    command = [sys.executable, "-X", "importtime", "-m", "tuner", "--help"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stderr.splitlines()
    imported = {line.split("|")[-1].strip() for line in lines}
    assert "tuner.cli.app" in imported
    assert not imported & {
        "cyclopts",
        "rich",
        "pydantic",
        "tuner.cli.commands.show",
        "tuner.cli.tune",
    }


@pytest.mark.parametrize("name", command_names())
def test_each_command_has_a_page_that_fits_80_columns(spectune, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    result = spectune(name, "--help")
    assert (result.status, result.err) == (0, "")
    assert result.out.startswith(f"Usage: spectune {name}")
    assert max(map(len, result.out.splitlines())) <= 80


def test_the_version_is_the_installed_packages(spectune, tmp_path, monkeypatch):
    (tmp_path / "spectune-9.8.7.dist-info").mkdir()
    (tmp_path / "spectune-9.8.7.dist-info/METADATA").write_text("Name: spectune\nVersion: 9.8.7\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert spectune("--version").out == "spectune 9.8.7\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["reprot", "--to", "html"], "Did you mean `spectune report`?"),
        (["Docter"], "Did you mean `spectune doctor`?"),
        (["tune", "model.gguf"], "Did you mean `spectune MODEL.gguf`?"),
        (["reports.gguf"], "reports.gguf does not exist"),
        (["shows"], "not a GGUF file"),
        (["report", "--to", "pdf"], "See `spectune report --help`."),
        (["report", "--", "-t", "1"], "takes nothing after `--`"),
        (["completion", "csh"], "bash"),
    ],
)
def test_a_mistake_gets_a_hint(spectune, words, message):
    Path("shows").write_text("a file with a name like a command's")
    result = spectune(*words)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_flags_choices_and_files(spectune):
    Path("completion.sh").write_text(spectune("completion", "bash").out)
    Path("my-model.gguf").touch()

    def completed(line):
        words = f"COMP_WORDS=(spectune {line}); COMP_CWORD={len(line.split())}"
        script = f'. ./completion.sh; {words}; _spectune; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", script], text=True).split()

    assert completed("doc") == ["doctor"]
    assert completed("--work") == ["--workload"]
    assert completed("report --to m") == ["markdown"]
    assert completed("my-") == completed("--workload my-") == ["my-model.gguf"]


@pytest.mark.parametrize("shell", ["zsh", "fish", "powershell"])
def test_the_other_shells_get_a_script_with_the_commands_and_flags(spectune, shell):
    script = spectune("completion", shell).out
    assert all(word in script for word in (*command_names(), "vram-reserve"))
    assert script.splitlines()[-1].startswith("compdef _") == (shell == "zsh")


def test_no_color_takes_the_colour_off_a_terminal():
    save_profile(real_profile())
    colour = re.compile(r"\x1b\[(?:\d+;)*[39]\d")
    assert colour.search(on_a_terminal("show"))
    plain = on_a_terminal("show", NO_COLOR="1")
    assert "Verdict" in plain
    assert not colour.search(plain)


def test_a_page_goes_to_a_file_rather_than_to_the_terminal():
    save_profile(real_profile())
    assert on_a_terminal("report").strip() == f"Wrote {Path('tiny-work.html').absolute()}"
    assert Path("tiny-work.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize("words", [["show"], ["report"], ["--help"], ["report", "--help"]])
def test_a_reader_that_leaves_early_causes_no_complaint(words):
    save_profile(real_profile())
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*SPECTUNE, *words], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")
