"""Whole runs whose terminal or stdout goes away, or is sent something that it would obey."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.rigs.files import write_model
from tests.rigs.processes import eventually, is_alive, write_script
from tests.rigs.profiles import real_profile
from tuner import load_profile
from tuner.cli.console import open_console, say
from tuner.cli.outlet import write_result
from tuner.cli.running import run_and_show
from tuner.core.errors import OutputError

# Makes the terminal on stdin its own, as a shell does for a command that the user types.
AT_A_TERMINAL = (
    "import os, signal, sys; os.login_tty(0); signal.signal(signal.SIGHUP, signal.SIG_DFL); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def tuner_words(fake, model=None):
    Path("space.toml").write_text("[drafters.ngram-mod]\n")
    return [
        "-m",
        "tuner",
        model or fake.model,
        "--workload",
        fake.workload,
        "--space",
        "space.toml",
    ]


def at_a_terminal(words):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "200"}
    process = subprocess.Popen([sys.executable, "-c", AT_A_TERMINAL, *words], stdin=theirs, env=env)
    os.close(theirs)
    return process, ours


def test_a_closed_terminal_costs_neither_the_answer_nor_the_device(fake):
    def hung_server():
        with suppress(BlockingIOError):
            os.read(terminal, 1 << 16)
        assert process.poll() is None
        hung = [each["pid"] for each in fake.journal("argv") if "ngram-mod" in each["argv"]]
        return sum(entry["pid"] in hung for entry in fake.journal("body")) == 2 and hung[0]

    fake.set(faults={"ngram-mod": "hang"})
    process, terminal = at_a_terminal(tuner_words(fake))
    with process:
        try:
            os.set_blocking(terminal, False)
            server = eventually(hung_server)
            os.close(terminal)
            eventually(lambda: not is_alive(server), seconds=3)
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert load_profile().verdict == "unconfirmed"


def test_names_and_log_lines_reach_a_terminal_as_text(fake):
    name = "[red]m\x1b]0;x\x07\x9b2J"
    model = write_model(Path(f"{name}.gguf"))
    said = r"printf 'error: [/b] \033]0;x\007 \033[2J\n'; exit 1"
    script = f'case "$*" in *ngram-mod*) {said};; esac; exec {fake.server} "$@"'
    server = write_script(Path("wrapper").absolute(), script)
    process, terminal = at_a_terminal([*tuner_words(fake, model), "--server", server])
    shown = b""
    with process, open(terminal, "rb", buffering=0) as screen, suppress(OSError):
        while chunk := screen.read(1 << 16):
            shown += chunk
    text = shown.decode()
    assert process.returncode == 0
    assert r"[red]m\x1b]0;x\x07\x9b2J" in text
    assert r"[/b] \x1b]0;x\x07 \x1b[2J" in text
    assert not re.search("\x1b]0|\x07|\x9b|\x1b\\[2J", text)


def test_a_run_that_nobody_reads_goes_on_and_is_saved(fake):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, *tuner_words(fake), "--", "--spec-type", "none"]
    with open(writer, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 0
    assert load_profile().verdict == "keep"


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("stdout", ["closed", "full"])
def test_an_answer_that_stdout_cannot_take_goes_to_stderr(stdout, as_json, capsys, monkeypatch):
    if stdout == "full" and not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    with open("/dev/full" if stdout == "full" else os.devnull, "w") as stream:
        monkeypatch.setattr(sys, "stdout", stream if stdout == "full" else None)
        status = run_and_show(lambda tell: real_profile(), 0, as_json=as_json)
    said = capsys.readouterr().err
    assert (status, "\nCommand" in said, "Cannot write to stdout" in said) == (1, True, True)


def test_a_lost_result_is_an_error_and_lost_progress_is_not(monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    say(open_console(stderr=True), "progress")
    with pytest.raises(OutputError, match="closed"):
        write_result("result")


def test_a_name_that_the_locale_lacks_is_spelled_out(monkeypatch):
    with open("out", "w", encoding="ascii") as stream:
        monkeypatch.setattr(sys, "stdout", stream)
        say(open_console(), "\u6a21.gguf")
    assert Path("out").read_text() == "\\u6a21.gguf\n"


def test_a_second_signal_does_not_cut_short_the_saving():
    def work(tell):
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            pytest.fail("interrupted twice")
        return real_profile()

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        assert run_and_show(work, 0, as_json=True) == 0
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGTERM, before)
