import os
import shlex
from pathlib import Path

import pytest

from tests.rigs.processes import needs_posix
from tuner.core.errors import InputError
from tuner.llama import locating
from tuner.llama.build import probe_build
from tuner.llama.locating import find_helper, find_server


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with no llama.cpp."""
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HOMEBREW_PREFIX", str(tmp_path / "brew"))
    monkeypatch.setattr(locating, "_HOMEBREW_PREFIXES", ())


def program(path, body=""):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def unified(path, server):
    """Answers as llama.cpp's one program does."""
    return program(
        path,
        f'[ "$1" = serve ] && shift && exec {shlex.quote(str(server))} "$@"\n'
        'printf "Usage: llama <command>\\n\\nAvailable commands:\\n  serve     HTTP API server\\n"',
    )


@needs_posix
def test_each_usual_place_is_used_once_the_better_ones_are_empty(bare):
    places = [
        program(path)
        for path in (
            *("path/llama-server", "build/bin/llama-server", "llama.cpp/build/bin/llama-server"),
            *("home/llama.cpp/build/bin/llama-server", "brew/bin/llama-server", "path/llama"),
        )
    ]
    for place in places:
        assert find_server(None, None) == place
        os.remove(place)
    with pytest.raises(InputError, match=r"\$LLAMA_SERVER.*spectune doctor"):
        find_server(None, None)


@needs_posix
def test_the_flag_beats_the_command_which_beats_the_variable_which_beats_path(bare, monkeypatch):
    flag, typed, named, on_path = map(program, ("flag", "typed", "named", "path/llama-server"))
    monkeypatch.setenv("LLAMA_SERVER", named)
    assert find_server(flag, typed) == flag
    assert find_server(None, typed) == typed
    assert find_server(None, "llama-server") == on_path
    assert find_server(None, None) == named
    os.remove(on_path)
    assert find_server(None, "llama-server") == named


def test_a_named_server_that_is_missing_is_never_replaced_by_another(bare, monkeypatch):
    program("path/llama-server")
    with pytest.raises(InputError, match="does not exist"):
        find_server(None, "./old/llama-server")
    monkeypatch.setenv("LLAMA_SERVER", "/gone/llama-server")
    with pytest.raises(
        InputError, match=r"/gone/llama-server does not exist. Point \$LLAMA_SERVER"
    ):
        find_server(None, None)


@needs_posix
def test_a_folder_stands_for_the_server_in_it(bare):
    built = program("checkout/build/bin/llama-server")
    assert {find_server(f"checkout{part}", None) for part in ("", "/build", "/build/bin")} == {
        built
    }


def test_the_unified_program_is_known_by_its_help_not_its_name(fake):
    renamed = unified("llama-b1", fake.server)
    build = probe_build(find_server(f"{renamed} serve", None), os.environ)
    assert (build.argv, build.accepts("-m")) == ([renamed, "serve"], True)
    assert find_helper(build, "perplexity").words == [renamed, "perplexity"]
    script = program("llama", f'exec {shlex.quote(str(fake.server))} "$@"')
    assert probe_build(script, os.environ).argv == [script]


@needs_posix
def test_an_unrelated_program_called_llama_is_refused():
    other = program("llama", 'echo "commands:"; echo "  serve  a stack"')
    with pytest.raises(InputError, match="llama serve --help does not list llama-server's flags"):
        probe_build(other, os.environ)


def test_a_plan_with_the_unified_program_starts_it_with_serve(fake, spectune):
    llama = unified("llama", fake.server)
    plan = spectune(fake.model, "--server", llama, "--dry-run", "--json").json
    assert plan["baseline"]["argv"][:3] == [llama, "serve", "-m"]
