"""What every system must do, in its own way. These need no server and no POSIX shell."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rigs.exported import AWKWARD_WORDS, export, profile_with
from tests.rigs.processes import eventually, is_alive
from tuner import InputError, system
from tuner.command.pasted import read_command_file
from tuner.export import shell
from tuner.llama.locating import find_server
from tuner.store.home import replace_file

PYTHON = vars(sys).get("_base_executable", sys.executable)
SERVER = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"
WRAPPER = f"import subprocess, sys; subprocess.call([sys.executable, '-c', {SERVER!r}])"
OWNER = f"""
import os, sys, time
from tuner.bench.hooks import hooks
from tuner.llama.process import run_child
with hooks("echo 1 > before", "echo 1 > after", print):
    with run_child([sys.argv[1], "-c", {WRAPPER!r}], os.environ):
        time.sleep(600)
"""
FOLDER = "a b%PATH%&\u00e9"


def test_a_killed_spectune_leaves_no_server_and_still_runs_after():
    with subprocess.Popen([sys.executable, "-c", OWNER, PYTHON]) as owner:
        pid = int(eventually(lambda: Path("pid").exists() and Path("pid").read_text()))
        assert (Path("before").exists(), Path("after").exists()) == (True, False)
        owner.kill()
    eventually(lambda: not is_alive(pid), 10)
    eventually(Path("after").exists, 20)


def test_a_named_build_is_never_the_one_in_the_current_folder(monkeypatch):
    name = system.program_names("llama-server")[0]
    for folder in ("old", "new"):
        Path(folder).mkdir()
        Path(folder, name).touch(0o755)
    new = Path("new").absolute()
    monkeypatch.chdir("old")
    for given in (new, new / "llama-server", new / name):
        assert find_server(str(given), None) == str(new / name)


def test_a_file_that_is_being_read_is_replaced():
    Path("file").write_text("the old text")
    with open("file"):
        replace_file(Path("file").absolute(), b"new")
    assert (Path("file").read_text(), os.listdir()) == ("new", ["file"])


@pytest.mark.parametrize(
    ("name", "unset", "word"),
    [
        ("cmd", "set X=", '"a b"'),
        ("powershell", "Remove-Item Env:X", "'a b'"),
        ("zsh", "unset X", "'a b'"),
    ],
)
def test_advice_is_written_for_the_users_shell(name, unset, word, monkeypatch):
    for module in ("tuner.export.shell", "tuner.core.command"):
        monkeypatch.setattr(f"{module}.users_shell", lambda: name)
    assert (shell.unsetting("X"), shell.own_words("a b")) == (unset, word)


WORDS = [*AWKWARD_WORDS, FOLDER, "%1", "!X!", "a^b", '"&echo ran>ran&"', "(a)|<b>"]


def test_a_batch_file_reads_back_as_its_command():
    profile = profile_with(["C:/a%b&c/llama-server", "--alias", *WORDS], env={"GGML_X": FOLDER})
    Path("serve.bat").write_bytes(export(profile, "bat").text.encode())
    read = read_command_file(Path("serve.bat"))
    assert (read.words, read.variables) == (("--alias", *WORDS), {"GGML_X": FOLDER})
    with pytest.raises(InputError, match="control character"):
        export(profile_with(["/s", "-m", "a\nb"]), "bat")


@pytest.mark.skipif(not shutil.which("cmd"), reason="needs Windows")
@pytest.mark.parametrize("word", WORDS)
def test_cmd_gives_the_server_each_word_of_a_batch_file_as_it_was(word):
    if "WINEPREFIX" in os.environ and not word.isascii():
        pytest.skip("Wine's cmd reads a batch file in its own code page, whatever chcp says")
    Path("say.py").write_text("import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(7)")
    profile = profile_with([PYTHON, "say.py", "--alias", word])
    Path("serve.bat").write_bytes(export(profile, "bat").text.encode())
    done = subprocess.run(["cmd", "/c", "serve.bat", "more"], capture_output=True)
    assert (done.returncode, json.loads(done.stdout)) == (7, ["--alias", word, "more"])
    assert not Path("ran").exists()


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_a_missing_dll_is_named():
    assert "0xC0000135: it lacks a DLL" in system.describe_exit(0xC0000135)
