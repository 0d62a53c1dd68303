import os
import subprocess
from pathlib import Path

import pytest

from tests.rigs.processes import needs_posix
from tuner import InputError
from tuner.command.pasted import read_command_file, split_command

FLAGS = ["-m", "a b.gguf", "-c", "2048", "--chat-template-kwargs", '{"think":false}']
SCRIPTS = {
    "start.sh": r"""#!/usr/bin/env bash
# Don't forget the fan.
set -euo pipefail
HERE="$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)"
cd "$HERE/models" || { echo "no models"; exit 1; }
export CUDA_VISIBLE_DEVICES=1
export MODEL="a b.gguf"
SIZE=${SIZE:-2048}
STARTED=$(date +%s)
if [ ! -f "$MODEL" ]; then
  echo "missing since $STARTED" >&2
  exit 1
fi
ARGS=(
  -m "$MODEL"  # the small one
  -c $SIZE
)
ARGS+=(--chat-template-kwargs '{"think":false}')
exec ../llama-server \
  "${ARGS[@]}" "$@"
""",
    "start.bat": r"""@echo off
setlocal
rem Don't forget the fan & the door.
:: nor this
title Server
cd /d "%~dp0models"
set CUDA_VISIBLE_DEVICES=1
set "Model=a b.gguf"
if not defined SIZE set SIZE=2048
if not exist "%MODEL%" (
  echo missing
  exit /b 1
)
..\llama-server -m "%MODEL%" ^
  -c %SIZE% --chat-template-kwargs "{\"think\":false}" %*
if errorlevel 1 pause
""",
    "start.ps1": r"""<# Don't forget
   the fan. #>
[CmdletBinding()]
param([int]$Size = 2048, [string]$Name = "a b")
$ErrorActionPreference = 'Stop'
Set-Location (Join-Path $PSScriptRoot models)
$env:CUDA_VISIBLE_DEVICES = "1"
if (-not (Test-Path "$name.gguf")) { Write-Error "missing"; exit 1 }
$flags = @(
  "-m", "$($Name).gguf"  # it's the small one
  '-c', $Size
)
& ..\llama-server @flags `
  --chat-template-kwargs '{\"think\":false}' @args
""",
}
SAVINGS = {
    "plain": str.encode,
    "marked, with CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "padded": lambda text: text.replace("\n", "  \n").rstrip().encode(),
}


def words(text):
    return list(split_command(text).words)


@pytest.mark.parametrize("save", SAVINGS)
@pytest.mark.parametrize(
    ("name", "shell"), list(zip(SCRIPTS, ["posix", "cmd", "powershell"], strict=True))
)
def test_a_launch_script_gives_its_one_command_however_it_was_saved(tmp_path, name, shell, save):
    script = tmp_path / "llm" / name
    script.parent.mkdir()
    script.write_bytes(SAVINGS[save](SCRIPTS[name]))
    command = read_command_file(script)
    assert (list(command.words), command.shell) == (FLAGS, shell)
    assert command.program == str(tmp_path / "llm" / "llama-server")
    assert command.locate("a b.gguf") == str(tmp_path / "llm" / "models" / "a b.gguf")
    assert command.variables == {"CUDA_VISIBLE_DEVICES": "1"}


@pytest.mark.parametrize(
    "text",
    [
        r"""-a 'it'\''s' -b "x\"y\\z\w" -c a\ b -d '' -e "" -f a#b""",
        r"""-a $SET "$SET" -b "${SET}x" x${SET}y -c $EMPTY "$EMPTY" -d '$SET' \$SET""",
        r"""-a ${NONE:-1} "${NONE:-"a b"}" ${SET:+yes} ${EMPTY:-$HOME/x} ${NONE:-${NONE:-z}}""",
        r"""-a $'t\tab\x41\101\'' ~ ~/x "~" a~ -b 100% -c a=b 5$""",
        "-a one\\\ntwo \\\n  -b 'line\nbreak' \"$@\" # it's over",
    ],
)
@needs_posix
def test_words_are_split_as_bash_splits_them(text, monkeypatch):
    monkeypatch.setenv("SET", "p  q")
    monkeypatch.setenv("EMPTY", "")
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {text}"], capture_output=True).stdout
    assert words(f"llama-server {text}") == printed.decode().split("\0")[:-1]


@pytest.mark.parametrize(
    ("text", "shell", "expected"),
    [
        (r"llama-server.exe -m gguf\new.gguf", "cmd", ["-m", r"gguf\new.gguf"]),
        (r'C:\l\llama-server -a "x ""y"" z" -b a^&b', "cmd", ["-a", 'x "y" z', "-b", "a&b"]),
        (r'start "AI" /min C:\l\llama-server -a it', "cmd", ["-a", "it"]),
        (r"PS C:\l> .\llama-server -a 'it''s' -ts 3,2", "powershell", ["-a", "it's", "-ts", "3,2"]),
        (r'& llama-server -a "`$5 `"x`""', "powershell", ["-a", '$5 "x"']),
        (r'& llama-server --% -a "x \"y\""', "powershell", ["-a", 'x "y"']),
        ("llama-server.exe -m D:\\new.gguf \\\n -c 1", "posix", ["-m", r"D:\new.gguf", "-c", "1"]),
        ("```sh\n$ \x1b[1mllama-server\x1b[0m\u00a0-c 1\n```", "posix", ["-c", "1"]),
        ("llama-server -c 1 >$(date +%Y%m%d).log", "posix", ["-c", "1"]),
        ("llama-server -a '%x% $env:y ^' # 50%a%", "posix", ["-a", "%x% $env:y ^"]),
        ("x --port ${PORT}\n-ot x(a|b)=CPU -c\n1", "posix", ["-ot", "x(a|b)=CPU", "-c", "1"]),
    ],
)
def test_the_shell_is_known_by_the_text(text, shell, expected):
    command = split_command(text)
    assert (command.shell, list(command.words)) == (shell, expected)


@pytest.mark.parametrize(
    ("start", "wrapper"),
    [
        ("numactl -N 0 --membind=0", "numactl -N 0 --membind=0"),
        ("nohup nice -n 5 taskset -c 0-7 env A=1", "nice -n 5 taskset -c 0-7"),
        ("time chrt -f 10", "chrt -f 10"),
    ],
)
def test_wrappers_that_change_speed_are_kept_and_those_that_detach_are_not(start, wrapper):
    command = split_command(f"{start} srv -c 1 2>&1 | tee log")
    assert (" ".join(command.wrapper), command.program) == (wrapper, "srv")
    assert "`| tee log`" in command.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "(base) me@box:~/llm$ llama-server -m a -c 9",
        "\u276f llama-server -m a -c 9",
        "`llama-server -m a -c 9`",
        "llama-server \\ -m a \\   -c 9",
        "llama-server -m a `# the model` \\\n  -c 9",
    ],
)
def test_what_comes_along_with_a_pasted_command_is_left_out(text):
    command = split_command(text)
    assert (command.program, command.words) == ("llama-server", ("-m", "a", "-c", "9"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("./start.sh", "write `@./start.sh`"),
        ('"llama-server -m a"', "quotes around the whole command"),
        ("M=a; read -p 'Which? ' M; llama-server -m $M", "value of `read M`"),
        ("M=a; printf -v M b; llama-server -m $M", "value of `printf M`"),
    ],
)
def test_a_command_whose_real_flags_are_hidden_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        split_command(text)


@needs_posix
def test_only_what_the_server_would_see_is_in_its_environment(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    command = split_command(
        "cd /opt/l; GGML_A=1; export LD_LIBRARY_PATH=lib:$LD_LIBRARY_PATH; unset GGML_B\n"
        "GGML_C=3 llama-server -c 1\nexport GGML_D=4"
    )
    assert command.variables == {"LD_LIBRARY_PATH": "/opt/l/lib", "GGML_C": "3"}
    assert command.unset == {"GGML_B"}
    assert "GGML_A is set but not exported" in command.notes[0]


def test_a_path_that_is_only_beside_the_script_is_found_there():
    Path("llm").mkdir()
    Path("llm/m.gguf").touch()
    Path("llm/go.sh").write_text("llama-server -m m.gguf\n")
    assert read_command_file(Path("llm/go.sh")).locate("m.gguf") == os.path.abspath("llm/m.gguf")
    Path("m.gguf").touch()
    assert read_command_file(Path("llm/go.sh")).locate("m.gguf") == os.path.abspath("m.gguf")


SWAP = """
macros:
  my-server: llama-server --port ${PORT}
  base: ${my-server} -c 512
models:
  one:
    cmd: |
      ${base}
      # -ngl 1
      -m one.gguf -a ${MODEL_ID}
    env: ["GGML_X=${env.HOME}"]
  two: {cmd: "${base} -m two.gguf"}
  again: {cmd: "${base} -m ./two.gguf"}
  other: {cmd: docker run image}
"""


@needs_posix
def test_a_llama_swap_file_gives_the_command_of_the_model():
    command = split_command(SWAP, "one.gguf")
    assert command.words == ("-c", "512", "-m", "one.gguf", "-a", "one")
    assert command.variables == {"GGML_X": os.environ["HOME"]}
    assert words("  cmd: >\n    llama-server\n    -m one.gguf") == ["-m", "one.gguf"]
    with pytest.raises(InputError, match=r"Several entries .*: two, again"):
        split_command(SWAP, "two.gguf")
    with pytest.raises(InputError, match="one, two, again, other"):
        split_command(SWAP)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("llama-server -t `nproc` -m $1", "``nproc``, `$1`"),
        ("${latest-llama} -m m", "`${latest-llama}`"),
        ("export GGML_X=$(id -u); llama-server", "`$(id -u)`"),
        ("cd $NOWHERE && llama-server", "`$NOWHERE`"),
        ("llama-server -m <model.gguf> -c 1", "`<model.gguf>`"),
        (r"C:\l\llama-server -m %NOWHERE%\m", "`%NOWHERE%`"),
        ("& llama-server -t (Get-Cores)", "`Get-Cores`"),
        ("llama-server -m a; llama-server -m b", "more than one server"),
        ("make && llama-server", "`make`"),
        ("llama-server & =", "`=`"),
        ("llama-server --samplers top_k;temperature", "`temperature`"),
        ("llama-server | grep x", "pipe into `grep`"),
        ("source env.sh\nllama-server", "`source env.sh`"),
        ("for n in 1 2; do llama-server -np $n; done", "`for`"),
        ("if true; then N=1; fi; llama-server", "`N` under a condition"),
        ("[ -f x ] && N=1\nllama-server", "`N` under a condition"),
        ("#!/bin/sh\nllama-server \\\n# -ngl 1 \\\n-c 1", "starts with `-c`"),
        ("sudo llama-server", "`sudo llama-server`"),
        ("bash -c 'llama-server -c 1'", "`bash -c`"),
        ("strace -f llama-server", "`strace -f`"),
        ("llama cli -m m", "`llama cli`"),
        ("env -i llama-server", "`env -i`"),
        ("docker compose up", "@compose.yml"),
        ("[Container]\nImage=x", "no `ExecStart`"),
        ("llama-server -a \u201cx y\u201d", "typographic quote"),
        ('llama-server -a "x', "never closed"),
        ("GGUF\0\0", "not text"),
        ("x " * 200_000, "too long"),
        ("A=1234567890;" + "A=$A$A;" * 60 + "x", "grows without end"),
        ("x " + "${A:-" * 5000 + "}" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:24].replace("\0", ""),
)
def test_what_cannot_be_read_is_refused_by_name(text, named):
    with pytest.raises(InputError) as refusal:
        split_command(text)
    assert named in str(refusal.value)
