"""Reads `docker run` or `podman run` into a container, its variables and llama-server's flags."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tuner.command.shell.scope import Scope, as_text, quoted
from tuner.command.typed import TypedCommand, program_name
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.container import Container, RunOption, mount_of, name_of
from tuner.llama.environment import SECRET_FLAGS, matters, notes_on_others

_FOR_THE_ENGINE = re.compile(r"(DOCKER|CONTAINERS?|PODMAN)_\w+")
_OWN_IDS = {"$(id -u)": "getuid", "$(id -g)": "getgid"}
_USUAL_PORT = "8080"
# llama.cpp's `full` images start with a script, which takes this for llama-server.
SERVER_TOOL = ("--server", "-s")


def read_container(words: list[str], command: TypedCommand, scope: Scope) -> TypedCommand:
    if not (typed := Container.in_argv(words)):
        raise InputError(
            f"--from has {quoted(scope.shown(' '.join(words[:3])))}, which does not say what the "
            f"container runs. Give its `{program_name(words[0])} run` command with the image, or "
            "its Compose file as `--from @compose.yml`."
        )
    options = tuple(_settled(option, command, scope) for option in typed.options)
    container = replace(
        typed,
        options=options,
        start=(),
        engine_variables={
            n: v for n, v in command.variables.items() if _FOR_THE_ENGINE.fullmatch(n)
        },
    )
    files = [command.locate(each[1]) for each in options if name_of(each) == "--env-file"]
    lines = [n.lstrip() for f in files for n in read_text(Path(f), "--env-file").split("\n")]
    from_files = dict(_variables(lines, command))
    variables = {name: value for name, value in from_files.items() if matters(name)}
    variables.update(_variables([e[1] for e in options if name_of(e) == "--env"], command))
    inside = replace(
        command,
        variables=variables,
        notes=command.notes + notes_on_others(from_files),
        container=container.without("--env", "--env-file"),
    )
    return with_arguments(inside, list(typed.start))


def with_arguments(command: TypedCommand, words: list[str]) -> TypedCommand:
    """Add the words that follow the image to a container's command: any program, then its flags."""
    assert command.container
    container, start = command.container, []
    if words[:1] and words[0] in SERVER_TOOL and container.value_of("--entrypoint") is None:
        container, words = container.having(("--entrypoint", "/app/llama-server")), words[1:]
    elif words and not words[0].startswith("-") and words[0] not in ("serve", "server"):
        start, words = words[:1], words[1:]
    programs = map(program_name, [*start, container.value_of("--entrypoint") or ""])
    if shell := next((name for name in programs if name in ("sh", "bash", "python3")), None):
        raise InputError(
            f"The container in --from starts with `{shell}`, and spectune runs no script. Make "
            "llama-server its entrypoint, and give the flags as its command."
        )
    flags = words[1:] if words[:1] in (["serve"], ["server"]) else words
    return replace(command, container=replace(container, start=tuple(start)), words=tuple(flags))


def _settled(option: RunOption, command: TypedCommand, scope: Scope) -> RunOption:
    """Resolve one option of `docker run`.

    A mount gets an absolute path, and llama-swap's `${PORT}`, `$(id -u)` and `$(id -g)` get values.
    """
    name, value = name_of(option), option[-1]
    sources = set(scope.sources(value))
    if name == "--publish" and sources == {"${PORT}"} and scope.is_llama_swap:
        inner = scope.shown(value).replace("${PORT}", _USUAL_PORT).rpartition(":")[2]
        return option[0], f"127.0.0.1:{_USUAL_PORT}:{inner}"
    if name == "--user" and sources and sources <= _OWN_IDS.keys() and hasattr(os, "getuid"):
        value = scope.shown(value)
        for source, ask in _OWN_IDS.items():
            value = value.replace(source, str(getattr(os, ask)()))
        return option[0], value
    if (mount := mount_of(option)) and not sources and re.match(r"[.~]|.*[/\\]", mount[0]):
        return option[0], value.replace(mount[0], command.locate(mount[0]), 1)
    return option


def _variables(lines: list[str], command: TypedCommand) -> Iterator[tuple[str, str]]:
    """Read `NAME=value` lines as `--env` and `--env-file` do.

    There is no quoting, and a name alone takes its value from outside the container.
    """
    outside = {**os.environ, **command.variables}
    for line in lines:
        name, equals, value = line.partition("=")
        if name and name[0] != "#" and (equals or name in outside or name in SECRET_FLAGS.values()):
            yield name, as_text(value) if equals else outside.get(name, "")
