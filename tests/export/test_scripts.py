import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.rigs.exported import (
    AWKWARD_FOLDER,
    AWKWARD_WORDS,
    export,
    profile_with,
    report_of,
    write_program,
    write_reporter,
)

needs_pwsh = pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not on PATH")
READERS = {"sh": ["/bin/sh"], "ps1": ["pwsh", "-NoProfile", "-NonInteractive", "-File"]}
each_script = pytest.mark.parametrize("target", ["sh", pytest.param("ps1", marks=needs_pwsh)])
TEXT = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]), max_size=12)


@pytest.fixture(autouse=True)
def offline_powershell(monkeypatch):
    monkeypatch.setenv("POWERSHELL_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("POWERSHELL_UPDATECHECK", "Off")


def run(profile, target, *arguments, **ambient):
    text = export(profile, target).text
    assert text.replace("\n", "").isprintable()
    script = Path(f"serve.{target}")
    script.write_text(text)
    return report_of([*READERS[target], script, *arguments], {**os.environ, **ambient})


@each_script
def test_a_script_passes_on_its_words_its_arguments_and_the_exit_status(target):
    words = ["-m", *AWKWARD_WORDS, "a\nb\n", "\x1b[2J", "-a", "-x"]
    profile = profile_with([write_reporter(), *words], env={"A": AWKWARD_FOLDER}, unset=["STALE"])
    arguments, env = run(profile, target, "--port", "8 1", '"', STALE="1", KEPT="1")
    assert arguments == [*words, "--port", "8 1", '"']
    assert (env["A"], env["KEPT"], "STALE" in env) == (AWKWARD_FOLDER, "1", False)


@each_script
def test_a_script_will_not_start_without_its_key(target):
    profile = profile_with([write_reporter(), "-m", "m"], requires=["LLAMA_API_KEY"])
    assert run(profile, target) is None
    assert run(profile, target, LLAMA_API_KEY="") is None
    assert run(profile, target, LLAMA_API_KEY="k")[1]["LLAMA_API_KEY"] == "k"


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(words=st.lists(TEXT, max_size=4), value=TEXT)
def test_any_text_reaches_the_server_unchanged(words, value):
    words = [*words, "not UTF-8: \udcff"]
    arguments, env = run(profile_with([write_reporter(), *words], env={"A": value}), "sh")
    assert (arguments, env["A"]) == (words, value)


def test_the_script_becomes_the_server_so_that_signals_reach_it():
    server = write_program("server", "echo $$")
    Path("serve.sh").write_text(export(profile_with([server]), "sh").text)
    with subprocess.Popen(["/bin/sh", "serve.sh"], stdout=subprocess.PIPE) as script:
        assert int(script.stdout.read()) == script.pid


def test_a_powershell_script_is_ascii_so_that_no_code_page_can_make_a_quote_of_it():
    assert export(profile_with(["/s", *AWKWARD_WORDS]), "ps1").text.isascii()


@needs_pwsh
def test_called_from_a_session_the_script_takes_lists_and_leaves_no_variable_set():
    profile = profile_with([write_reporter(), "-c", "1"], env={"A": "1"})
    Path("serve.ps1").write_text(export(profile, "ps1").text)
    line = "./serve.ps1 -ts 3,2; if ($env:A) { exit 1 }; exit $LASTEXITCODE"
    assert report_of(["pwsh", "-NoProfile", "-Command", line])[0] == ["-c", "1", "-ts", "3,2"]
