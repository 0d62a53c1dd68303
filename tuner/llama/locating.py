"""Finds llama-server, and llama.cpp's other programs."""

import os
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.llama.build import Build
from tuner.llama.engine import Program, beside_the_server
from tuner.system.programs import find_program

VARIABLE = "LLAMA_SERVER"
# Unrelated programs are called `llama` too, so llama.cpp's unified one is the last resort.
_PROGRAMS = ("llama-server", "llama")
_CHECKOUTS = (".", "llama.cpp", "../llama.cpp", "~/llama.cpp", "~/src/llama.cpp")
_BUILD_FOLDERS = ("build/bin", "build/bin/Release")
_HOMEBREW_PREFIXES = ("/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew", "~/.linuxbrew")


def find_server(chosen: str | None, typed: str | None) -> str:
    """The absolute path of `--server`, the command's program, $LLAMA_SERVER or an installed one."""
    if chosen:
        return _resolve(chosen, "--server")
    if typed and (typed not in _PROGRAMS or find_program(typed)):
        return _resolve(typed, "--server")
    if named := os.environ.get(VARIABLE):
        return _resolve(named, f"${VARIABLE}")
    if installed := installed_servers():
        return installed[0]
    raise InputError(
        "No llama-server is on PATH, in a llama.cpp checkout's build/bin or in Homebrew. "
        f"Point --server or ${VARIABLE} at yours, or see `spectune doctor` for how to get one."
    )


def installed_servers() -> list[str]:
    """Every server in the usual places, the preferred one first."""
    prefixes = filter(None, (os.environ.get("HOMEBREW_PREFIX"), *_HOMEBREW_PREFIXES))
    folders = [
        *filter(None, os.get_exec_path()),
        *(os.path.join(checkout, build) for checkout in _CHECKOUTS for build in _BUILD_FOLDERS),
        *(os.path.join(prefix, "bin") for prefix in prefixes),
    ]
    by_file: dict[str, str] = {}
    for path in _servers_in(folders):
        by_file.setdefault(os.path.realpath(path), path)
    return list(by_file.values())


def find_helper(build: Build, name: str, *, on_path: bool = True) -> Program | None:
    """A program such as "perplexity": beside the server, else on PATH."""
    if build.is_unified:
        return replace(build.program, words=[*build.program.words[:-1], name])
    if build.container and (inside := beside_the_server(build.container, f"llama-{name}")):
        return inside
    paths = () if build.container else (build.server, os.path.realpath(build.server))
    folders = [*map(os.path.dirname, paths), *os.get_exec_path() * on_path]
    return Program([path]) if (path := find_program(f"llama-{name}", folders)) else None


def _resolve(given: str, setting: str) -> str:
    program = os.path.expanduser(given.removesuffix(" serve"))
    if found := find_program(program) or find_program(os.path.abspath(program)):
        return found
    if os.path.isdir(program):
        if inside := _servers_in([os.path.join(program, f) for f in ("", "bin", *_BUILD_FOLDERS)]):
            return inside[0]
        problem = "is a folder that holds none"
    elif os.path.exists(program):
        problem = "is not executable"
    else:
        problem = "does not exist" if os.path.dirname(program) else "is not on PATH"
    raise InputError(
        f"No llama-server: {program} {problem}. Point {setting} at your llama-server program."
    )


def _servers_in(folders: list[str]) -> list[str]:
    folders = [os.path.expanduser(folder) for folder in folders]
    found = (find_program(program, [folder]) for program in _PROGRAMS for folder in folders)
    return [path for path in found if path]
