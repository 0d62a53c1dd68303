"""Every test has a scratch home, and finds only fake schedulers on PATH."""

import os
import plistlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.rigs import fake_server
from tests.rigs.exported import (
    AWKWARD_FOLDER,
    AWKWARD_WORDS,
    MEASURED,
    report_of,
    write_program,
    write_reporter,
)
from tests.rigs.systemd import commands_of, needs_systemd, verify
from tuner.store.home import retune_log
from tuner.store.profiles import load_history, save_profile

SYSTEM_PATH = os.environ["PATH"]
CAT, RM = shutil.which("cat"), shutil.which("rm")
HOOK = " ".join(AWKWARD_WORDS)
RETUNE = ["-P", "-m", "tuner", "retune", "tiny-work", "--unattended", "--before", HOOK]
FAKES = {
    "systemctl": 'echo "$*" >> calls',
    "launchctl": 'echo "$*" >> calls',
    "schtasks": f"case $1 in /Create) : > task;; /Query) test -e task;; /Delete) {RM} task;; esac",
    "crontab": f"""if [ "$1" = - ]; then {CAT} > table
        elif [ -e table ]; then {CAT} table
        else echo no crontab for you >&2; exit 1; fi""",
}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / AWKWARD_FOLDER
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("SPECTUNE_HOME", str(folder / "state"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    save_profile(MEASURED)
    return folder


@pytest.fixture
def reporting(monkeypatch, home):
    """Scheduled commands start a program that reports on itself, in place of Python."""
    monkeypatch.setattr(sys, "executable", str(write_reporter()))
    monkeypatch.setenv("LLAMA_API_KEY", "hunter2")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")

    def check(argv, env=None):
        arguments, seen = report_of(argv, env or {})
        assert arguments == RETUNE
        assert (seen["SPECTUNE_HOME"], seen["CUDA_VISIBLE_DEVICES"]) == (str(home / "state"), "1")
        assert "LLAMA_API_KEY" not in seen

    return check


def have(*programs, **bodies):
    for name, body in ({name: FAKES[name] for name in programs} | bodies).items():
        write_program(f"bin/{name}", body)


def cron_command(line):
    """As cron reads it: a bare `%` ends the command, and a backslash before one is removed."""
    command = re.match(r"(?:\\.|[^\\%\n])*", line.split(" ", 5)[5])[0]
    return re.sub(r"\\.", lambda pair: "%" if pair[0] == r"\%" else pair[0], command)


def files_in(home):
    return {path for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("program", FAKES)
def test_an_entry_is_printed_installed_once_shown_and_removed(spectune, home, program):
    have(program)
    before = files_in(home)
    printed = spectune("schedule", "--print", "--at", "4:05")
    assert (files_in(home), spectune("schedule", "--show").out) == (before, "")
    assert spectune("schedule").status == 0
    assert "every day at 04:05" in spectune("schedule", "--at", "4:05").err
    assert spectune("schedule", "--show").out == printed.out
    assert "--unattended" in printed.out
    assert all(path.stat().st_mode & 0o777 == 0o600 for path in files_in(home) - before)
    assert "Removed" in spectune("schedule", "tiny-work", "--remove").err
    assert (files_in(home), spectune("schedule", "--show").out) == (before, "")
    assert "There is no" in spectune("schedule", "--remove").err


@needs_systemd
@pytest.mark.parametrize(
    ("every", "calendar"),
    [("hour", "*-*-* *:30:00"), ("day", "*-*-* 03:30:00"), ("week", "Sun *-*-* 03:30:00")],
)
def test_systemd_reads_the_timer_and_its_command(
    spectune, home, reporting, monkeypatch, every, calendar
):
    have("systemctl", "crontab")
    assert spectune("schedule", "--every", every, "--before", HOOK).status == 0
    assert "--user enable --now spectune-retune-tiny-work.timer" in Path("calls").read_text()
    monkeypatch.setenv("PATH", SYSTEM_PATH)
    account = verify(*sorted((home / ".config/systemd/user").iterdir()))
    assert f"OnCalendar: {calendar}" in account
    reporting(commands_of(account, "ExecStart")[0])


def test_launchd_gets_the_command_word_for_word(spectune, home, reporting):
    have("launchctl")
    assert spectune("schedule", "--every", "week", "--before", HOOK).status == 0
    (path,) = (home / "Library/LaunchAgents").iterdir()
    agent = plistlib.loads(path.read_bytes())
    assert agent["StartCalendarInterval"] == {"Weekday": 0, "Hour": 3, "Minute": 30}
    assert Path("calls").read_text().endswith(f"bootstrap gui/{os.getuid()} {path}\n")
    reporting(agent["ProgramArguments"])


@pytest.mark.parametrize("padding", [0, 2000])
def test_cron_gets_the_command_word_for_word_however_long(
    spectune, reporting, monkeypatch, padding
):
    have("crontab", systemctl="exit 1")
    monkeypatch.setenv("GGML_PADDING", "x" * padding)
    assert spectune("schedule", "--every", "hour", "--before", HOOK).status == 0
    line = Path("table").read_text()
    assert (line[:11], len(line) < 1000) == ("30 * * * * ", True)
    reporting(["/bin/sh", "-c", cron_command(line).replace(" >/dev/null", "")])


def test_the_windows_task_runs_a_script_with_the_command(spectune, home, reporting):
    have("schtasks")
    assert spectune("schedule", "--every", "week", "--before", HOOK).status == 0
    script = home / "state/schedule/tiny-work.ps1"
    task = ElementTree.parse(script.with_suffix(".xml"))
    assert task.findtext(".//{*}Arguments").endswith(f'-File "{script}"')
    assert task.findtext(".//{*}StartBoundary").endswith("T03:30:00")
    assert task.find(".//{*}Sunday") is not None
    if pwsh := shutil.which("pwsh", path=SYSTEM_PATH):
        offline = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
        reporting([pwsh, "-NoProfile", "-File", script], {"PATH": SYSTEM_PATH, **offline})


def test_the_rest_of_the_crontab_is_kept_byte_for_byte(spectune):
    have("crontab")
    theirs = b"# caf\xe9\r\n\n1 2 * * * job # spectune retune tiny-work-2\n"
    Path("table").write_bytes(theirs)
    spectune("schedule")
    assert Path("table").read_bytes().removeprefix(theirs).count(b"\n") == 1
    spectune("schedule", "--remove")
    assert Path("table").read_bytes() == theirs


def test_a_crontab_that_cannot_be_read_is_not_replaced(spectune):
    have(crontab='[ "$1" = - ] && : > table; echo Permission denied >&2; exit 1')
    result = spectune("schedule")
    assert (result.status, Path("table").exists()) == (1, False)
    assert "Permission denied" in result.err


def test_units_that_systemd_refuses_are_taken_back(spectune, home):
    have(systemctl='[ "$2" != enable ] || { echo masked >&2; exit 1; }')
    before = files_in(home)
    result = spectune("schedule")
    assert (result.status, "masked" in result.err, files_in(home)) == (1, True, before)


def test_moving_to_another_scheduler_leaves_one_entry(spectune):
    have("systemctl", "crontab")
    spectune("schedule", "--using", "cron")
    assert "earlier entry in cron is removed" in spectune("schedule").err
    assert Path("table").read_text() == ""


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "--print"),
        (["--using", "at"], "launchd"),
        (["--every", "month"], "hour, day or week"),
        (["--at", "25:00"], "time of day"),
        (["--show", "--remove"], "one of them"),
        (["--before", "a\n* * * * * b"], "one line"),
        (["../x", "--remove"], "cannot name"),
        (["p.json"], "schedule it by name"),
    ],
)
def test_bad_input_exits_2(spectune, words, message):
    Path("p.json").write_text(spectune("export", "--to", "json", "--pick", "2").out)
    result = spectune("schedule", *words)
    assert (result.status, message in result.err) == (2, True)


def test_the_entry_retunes_after_an_upgrade_in_an_empty_environment(
    fake, spectune, home, one_trial_space, monkeypatch
):
    def install_build(dialect):
        program = shlex.join([sys.executable, "-IS", fake_server.__file__])
        gains = shlex.quote('{"ngram-simple": 3}')
        write_program(fake.server, f'FAKE_DIALECT={dialect} FAKE_GAINS={gains} {program} "$@"')

    def tick():
        subprocess.run(["/bin/sh", "-c", command], env={}, cwd=home, check=True)

    install_build("one-type")
    drafter = "--spec-type ngram-simple --spec-ngram-size-n 4 --draft-max 16"
    options = ("--workload", fake.workload, "--space", one_trial_space, "--name", "mine")
    spectune("--from", f"{fake.server} -m {fake.model} -c 4096 -np 1 {drafter}", *options)
    spectune("export", "--to", "sh", "--output", "serve.sh")
    have("crontab")
    spectune("schedule", "--before", "echo before >> hooks", "--after", "echo after >> hooks")
    command = cron_command(Path("table").read_text())
    tick()
    assert (len(load_history("mine")), (home / "hooks").exists()) == (1, False)
    assert "--draft-max" in Path("serve.sh").read_text()

    install_build("typed")
    for _ in range(3):  # on a busy machine, it is put off twice
        if len(load_history("mine")) == 1:
            tick()
    assert len(load_history("mine")) == 2, retune_log().read_text()
    assert (home / "hooks").read_text().endswith("before\nafter\n")
    assert "--draft-max" not in Path("serve.sh").read_text()
