import os
import subprocess
from pathlib import Path

from tests.rigs.exported import (
    AWKWARD_FOLDER,
    AWKWARD_WORDS,
    export,
    profile_with,
    report_of,
    write_reporter,
)
from tests.rigs.systemd import commands_of, needs_systemd, verify

pytestmark = needs_systemd


def read(profile):
    Path("tuned.service").write_text(export(profile, "systemd").text)
    return verify("tuned.service")


def test_systemd_reads_back_every_word():
    words = ["-m", *AWKWARD_WORDS]
    value = f'{AWKWARD_FOLDER} %h "\\'
    account = read(profile_with([write_reporter(), *words], env={"A": value}, unset=["STALE"]))
    (start,) = commands_of(account, "ExecStart")
    assert report_of(start)[0] == words
    assert f"Environment: A={value}\n" in account
    assert "UnsetEnvironment: STALE" in account


def test_a_line_break_cannot_add_a_directive():
    attempt = "x\nExecStartPre=/bin/false"
    account = read(profile_with(["/bin/sh", "-m", attempt], env={"A": attempt}))
    assert "-> ExecStart:" in account
    assert "-> ExecStartPre:" not in account


def test_the_service_will_not_start_without_its_key():
    account = read(profile_with(["/bin/sh"], requires=["LLAMA_API_KEY"]))
    assert "/.config/spectune/tuned.env" in account
    (check,) = commands_of(account, "ExecStartPre")
    statuses = [
        subprocess.run(check, env={**os.environ, "LLAMA_API_KEY": key}).returncode
        for key in ("", "k")
    ]
    assert statuses == [1, 0]


def test_a_service_may_lock_as_much_memory_as_its_command_asks():
    for flags, is_raised in (("--mlock", True), ("--load-mode mmap+mlock", True), ("", False)):
        text = export(profile_with(f"/s -m /m {flags}"), "systemd").text
        assert ("LimitMEMLOCK=infinity" in text) == is_raised
