"""Finds llama-server, and llama.cpp's other programs."""

import os
import shutil

from tuner.core.errors import InputError
from tuner.llama.build import Build


def find_server(chosen: str | None, typed: str | None) -> str:
    """The absolute path of `--server`, else of the command's program, else of the one on PATH."""
    program = os.path.expanduser(chosen or typed or "llama-server")
    if found := shutil.which(program) or shutil.which(os.path.abspath(program)):
        return os.path.abspath(found)
    if os.path.isdir(program):
        problem = "is a folder"
    elif os.path.exists(program):
        problem = "is not executable"
    else:
        problem = "does not exist" if os.path.dirname(program) else "is not on PATH"
    raise InputError(
        f"No llama-server: {program} {problem}. Point --server at your llama-server program, "
        "or run `spectune demo`, which downloads one."
    )


def find_helper(build: Build, name: str) -> list[str] | None:
    """The words that start a program such as "perplexity": beside the server, else on PATH."""
    folders = [os.path.dirname(path) for path in (build.server, os.path.realpath(build.server))]
    found = (shutil.which(f"llama-{name}", path=folder) for folder in (*folders, None))
    return next(([path] for path in found if path), None)
