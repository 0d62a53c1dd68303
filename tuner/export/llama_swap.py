"""Exports a llama-swap configuration with one model. llama-swap splits `cmd` without a shell."""

import itertools
import json
import math
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import yaml

from tuner.core.command import Command
from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, comment, heading, text_of
from tuner.export.shell import shell_words
from tuner.llama.container import Container, in_the_foreground
from tuner.llama.environment import API_KEY
from tuner.llama.flags import ADDRESS, Group, split_argv, words_of

_WHAT = "A llama-swap file"
# llama-swap's own limits: on a model's requests at once, and on how long a load may take.
_USUAL_LIMITS = {"concurrencyLimit": 10, "healthCheckTimeout": 120}
_LOAD_SLACK = 3  # a first load reads the whole file from the disk
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_TLS = {"--ssl-cert-file": "--tls-cert-file", "--ssl-key-file": "--tls-key-file"}
_MACRO = re.compile(r"\$\{[\w.-]+\}")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Quote any text but a plain word: llama-swap reads more forms as numbers than PyYAML."""
        if tag.endswith(":str") and not value.isidentifier():
            style = "|" if "\n" in value else '"'
        return super().represent_scalar(tag, value, style)


def render(profile: Profile) -> Document:
    command = profile.recommended
    program, groups = split_argv(command)
    join, container = quoter_for(command), Container.in_argv(program)
    is_windows = join is _windows_words
    address = {group.name: group for group in groups if group.name in ADDRESS}
    address |= _published(container) if container else {}
    host, start = _host(address), shell_words(_start(address))
    notes = [f"Start it with `{start}`. Without --listen, llama-swap listens on every interface."]
    if lost := [address[name] for name in ("--api-prefix", "--reuse-port") if name in address]:
        notes.append(f"llama-swap has nothing in place of {shell_words(words_of(lost))}.")
    if is_windows and command.unset:
        notes.append(f"Start llama-swap without {', '.join(command.unset)} in its environment.")
    rows = [join(_guard(command))] if not is_windows and (command.unset or command.requires) else []
    rows += _in_a_container(container, profile.name, join) if container else [join(program)]
    rows.append("--port ${PORT}")
    rows += [join(group.words) for group in groups if group.name not in address]

    env = [_plain(f"{name}={value}") for name, value in command.env.items()]
    env += [f"{name}=${{env.{name}}}" for name in command.requires]
    given = [value for group in groups if group.name == "--alias" for value in group.values]
    names = ",".join([*given, *command.route.names])
    aliases = dict.fromkeys(map(str.strip, names.split(",")))
    _plain(json.dumps(command.route.filters, ensure_ascii=False))
    limits = limits_to_raise(profile)
    model = {
        "cmd": text_of(rows),
        "cmdStop": container and join([*container.engine, "stop", profile.name]),
        "env": env,
        "aliases": [_plain(alias) for alias in aliases if alias not in ("", profile.name)],
        "filters": command.route.filters,
        "concurrencyLimit": limits.pop("concurrencyLimit", None),
    }
    # llama-swap's own pages show logs and requests, and can unload models.
    is_exposed = API_KEY in command.requires and host not in _LOOPBACK
    document: dict[str, object] = {"apiKeys": [f"${{env.{API_KEY}}}"]} if is_exposed else {}
    document |= limits
    document["models"] = {profile.name: {key: value for key, value in model.items() if value}}
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    top = heading(profile, "Copy the model into your own file, or start this one with:")
    return Document(text_of([*top, comment(f"  {start}")]) + body, notes)


def limits_to_raise(profile: Profile) -> dict[str, int]:
    """The llama-swap limits whose defaults are too low for this profile, with the values needed.

    Past those limits it answers 429, or gives up on a model that is still loading.
    """
    needed = {
        "concurrencyLimit": max(profile.scenario.slots or 1, profile.scenario.concurrency),
        "healthCheckTimeout": math.ceil(_LOAD_SLACK * (profile.load_seconds or 0)),
    }
    return {key: value for key, value in needed.items() if value > _USUAL_LIMITS[key]}


def quoter_for(command: Command) -> Callable[[Iterable[str]], str]:
    is_windows = _WINDOWS_PATH.match(command.argv[command.server_index])
    return _windows_words if is_windows else _posix_words


def _in_a_container(
    container: Container, name: str, join: Callable[[Iterable[str]], str]
) -> list[str]:
    """The lines of `cmd` that start a container.

    It gets a name, so that llama-swap can stop it, and is reachable only on loopback.
    """
    own = container.without("--publish", "--publish-all", "--name").having(("--name", name))
    words = in_the_foreground(own.words)
    at = len(words) - len(own.start) - 1
    if own.value_of("--network") == "host":
        return [join(words), "--host 127.0.0.1"]
    return [join(words[:at]), "-p 127.0.0.1:${PORT}:${PORT}", join(words[at:]), "--host 0.0.0.0"]


def _published(container: Container) -> dict[str, Group]:
    """The host and port at which clients reached the container, as `--host` and `--port` flags.

    A port that was published with no address was on every interface.
    """
    if container.value_of("--network") == "host":
        return {}
    *address, _ = (container.value_of("--publish") or "127.0.0.1:8080:").rsplit(":", 2)
    host, port = ["0.0.0.0", *address][-2:] if address else ("0.0.0.0", "8080")
    return {
        "--host": Group(("--host", host.strip("[]"))),
        "--port": Group(("--port", port or "8080")),
    }


def _host(address: Mapping[str, Group]) -> str:
    """The host for llama-swap to listen on.

    It is loopback if the server had a Unix socket or no `--host`, since both of those are local
    too.
    """
    host = "".join(address["--host"].values) if "--host" in address else ""
    return host if host and not host.endswith(".sock") else "127.0.0.1"


def _start(address: Mapping[str, Group]) -> list[str]:
    """The command that starts llama-swap at the address where clients reached the server."""
    host, port = _host(address), address["--port"].values[-1] if "--port" in address else "8080"
    listen = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    tls = [[flag, *address[name].values] for name, flag in _TLS.items() if name in address]
    return ["llama-swap", "--config", "FILE", "--listen", listen, *itertools.chain(*tls)]


def _guard(command: Command) -> list[str]:
    """An `sh -c` prefix that unsets variables, and stops if a required secret is empty.

    llama-swap's `env` can only add variables, and `${env.NAME}` lets an empty key through.
    """
    steps = [f"unset {' '.join(command.unset)}"] if command.unset else []
    steps += [f'test -n "${name}"' for name in command.requires]
    return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$0" "$@"'])]


def _posix_words(words: Iterable[str]) -> str:
    # Macros are replaced before quotes are read, so a pair of quotes after the `$` hides one.
    return " ".join(shlex.quote(_printable(word)).replace("${", "$''{") for word in words)


def _windows_words(words: Iterable[str]) -> str:
    line = subprocess.list2cmdline(_plain(word) for word in words)
    return re.sub(r"(\\+)$", r'\1\1""', line)  # a final backslash would continue the line


def _printable(word: str) -> str:
    if not word.isprintable():
        raise cannot_hold(_WHAT, word, "it has a line break or a control character")
    return word


def _plain(text: str) -> str:
    if macro := _MACRO.search(_printable(text)):
        raise cannot_hold(_WHAT, text, f"llama-swap would read {macro[0]} as a macro")
    return text
