"""Reads a Compose service as the `docker run` command that it stands for."""

import io
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from tuner.command.entries import choose_entry, origin_of
from tuner.command.shell.scope import Scope, refuse_binary
from tuner.command.shell.script import read_launch
from tuner.command.typed import TypedCommand
from tuner.command.yaml_values import as_json, load, mapping
from tuner.core.command import COMPOSE, POSIX, Route
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.container import bind
from tuner.llama.environment import matters, notes_on_others

# Maps a key of a service to the `docker run` option that takes each of its values.
_OPTIONS = {
    **{"container_name": "--name", "working_dir": "--workdir", "network_mode": "--network"},
    **{"devices": "--device", "cpuset": "--cpuset-cpus", "mem_limit": "--memory"},
    **{"memswap_limit": "--memory-swap", "userns_mode": "--userns", "restart": "--restart"},
    **{
        key: f"--{key.replace('_', '-')}"
        for key in """
            user runtime ipc pid shm_size cap_add cap_drop security_opt group_add cpus cpu_shares
            tmpfs platform device_cgroup_rule
        """.split()  # noqa: SIM905
    },
}
_SWITCHES = ("privileged", "init", "read_only")
_READ = "image build command entrypoint environment env_file ports volumes ulimits deploy gpus"
# These keys of a service affect neither speed nor memory.
_HARMLESS = """
    depends_on healthcheck labels logging networks profiles expose tty stdin_open stop_grace_period
    stop_signal hostname extra_hosts pull_policy dns links annotations develop secrets configs
"""
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*})*))?})")
_MERGE = "Run `docker compose config > merged.yml`, and give that file."


@dataclass(frozen=True)
class Project:
    """A Compose file."""

    top: dict[str, Any]
    file: Path | None

    @classmethod
    def read(cls, text: str, file: Path | None) -> "Project":
        return cls(mapping(load(text)), file)

    @property
    def folder(self) -> Path:
        return self.file.parent if self.file else Path.cwd()

    @property
    def name(self) -> str:
        return re.sub(r"[^\w-]", "", str(self.top.get("name") or self.folder.name).lower())

    @property
    def services(self) -> dict[str, dict[str, Any]]:
        return {name: mapping(each) for name, each in mapping(self.top.get("services")).items()}

    @cached_property
    def variables(self) -> dict[str, str]:
        beside = self.folder / ".env"
        return (_env_file(beside) if beside.is_file() else {}) | dict(os.environ)

    def interpolate(self, text: str, scope: Scope | None = None) -> str:
        """Expand the variables in `text` as Compose does.

        One that has no value is marked as unknown in `scope`, or stays as written if there is no
        scope.
        """

        def value_of(match: re.Match[str]) -> str:
            name, operator, other = match[1] or match[2], match[3] or "", match[4] or ""
            value = self.variables.get(name) if name else "$"
            is_set = bool(value) if ":" in operator else value is not None
            if operator.endswith("+"):
                return self.interpolate(other, scope) if is_set else ""
            if is_set:
                return str(value)
            if operator.endswith("-"):
                return self.interpolate(other, scope)
            return scope.unknown(match[0]) if scope else match[0]

        return _VARIABLE.sub(value_of, text) if "$" in text else text


def is_compose(text: str) -> bool:
    return bool(re.search(r"""^["']?services["']?:""", text, re.MULTILINE))


def read_compose(text: str, wanted: str | None, file: Path | None) -> TypedCommand:
    project = Project.read(text, file)
    texts = {name: str(as_json(service, str)) for name, service in project.services.items()}
    if not texts:
        raise InputError("The Compose file has nothing under `services`. Check it.")
    likely = {
        n: t for n, t in texts.items() if n == wanted or re.search(r"\.gguf|LLAMA_ARG|-hf", t)
    }
    name = choose_entry(likely or texts, lambda n: _command(project, n), wanted, "the Compose file")
    override = file and file.with_suffix(f".override{file.suffix}")
    if override and override.is_file():
        others = Project.read(read_text(override, "Compose file"), override).services
        if name in others:
            raise InputError(f"{override} changes the service {name} too. {_MERGE}")
    route = Route([name], origin=origin_of(COMPOSE, name, file, text))
    return replace(_command(project, name), route=route)


def _command(project: Project, name: str) -> TypedCommand:
    scope = Scope(POSIX, None)
    refuse_binary(str(project.services[name].get("command")))

    def expand(text: str) -> str:
        """Expand a value's variables into a plain `str`, so that `as_json` keeps it as text.

        A possible null is returned untouched, since `as_json` tells it from a quoted "" by its
        type.
        """
        return text if text in ("", "null", "~") else str(project.interpolate(text, scope))

    service = as_json(project.services[name], expand)
    if merged := [key for key in ("extends", "volumes_from") if key in service]:
        raise InputError(f"The service {name} has `{merged[0]}`, which is not followed. {_MERGE}")
    known = {*_OPTIONS, *_SWITCHES, *_READ.split(), *_HARMLESS.split()}
    notes = [
        f"`{key}` of the service {name} is not applied to the trials, and may change their speed."
        for key in service
        if key not in known and not key.startswith("x-")
    ]
    entry, arguments = (_split(service.get(key), key) for key in ("entrypoint", "command"))
    from_files = dict(_variables_from_files(project, service))
    options: list[tuple[str, ...]] = [
        ("-e", f"{n}={value}") for n, value in from_files.items() if matters(n)
    ]
    notes += notes_on_others(from_files)
    for option in _options(project, service):
        is_idle = option[0] == "-p" or (option[0] == "-e" and not matters(option[1].split("=")[0]))
        if is_idle and (unknown := scope.sources(option[1])):
            notes.append(
                f"{next(iter(unknown))} has no value, so `{scope.shown(option[1])}` is left out."
            )
        else:
            options.append(option)
    words = ["docker", "run", *(word for each in options for word in each)]
    words += ["--entrypoint", "".join(entry[:1])] if "entrypoint" in service else []
    words += [str(service.get("image") or f"{project.name}-{name}"), *entry[1:], *arguments]
    outside = TypedCommand(project.variables, folders=(str(project.folder),), notes=tuple(notes))
    command = read_launch(words, replace(outside, shell=POSIX), scope)
    assert command.container
    return replace(command, container=replace(command.container, engine=(), engine_variables={}))


def _variables_from_files(project: Project, service: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for each in _listed(service.get("env_file")):
        path = project.folder / os.path.expanduser(str(mapping(each).get("path", each)))
        if path.exists() or mapping(each).get("required") != "false":
            yield from _env_file(path).items()


def _options(project: Project, service: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, option in _OPTIONS.items():
        yield from ((option, str(value)) for value in _listed(service.get(key)))
    switches = (key for key in _SWITCHES if str(service.get(key)).lower() == "true")
    yield from ((f"--{key.replace('_', '-')}",) for key in switches)
    variables = service.get("environment")
    if isinstance(variables, dict):
        variables = [n if v is None else f"{n}={v}" for n, v in variables.items()]
    yield from (("-e", str(each)) for each in _listed(variables))
    for port in _listed(service.get("ports")):
        parts = map(mapping(port).get, ("host_ip", "published", "target"))
        yield "-p", ":".join(map(str, filter(None, parts))) or str(port)
    yield from filter(None, (_volume(project, each) for each in _listed(service.get("volumes"))))
    for name, limit in mapping(service.get("ulimits")).items():
        sides = [mapping(limit).get(side, limit) for side in ("soft", "hard")]
        yield "--ulimit", "{}={}:{}".format(name, *sides)
    resources = mapping(mapping(service.get("deploy")).get("resources"))
    limits = mapping(resources.get("limits"))
    yield from ((f"--{key}", str(limits[key])) for key in ("cpus", "memory") if key in limits)
    wanted = [*_listed(mapping(resources.get("reservations")).get("devices"))]
    for device in map(mapping, [*wanted, *_listed(service.get("gpus"))]):
        ids = list(map(str, _listed(device.get("device_ids"))))
        if device.get("driver") == "cdi":
            yield from (("--device", each) for each in ids)
        else:
            yield "--gpus", f'"device={",".join(ids)}"' if ids else str(device.get("count", "all"))


def _volume(project: Project, volume: Any) -> tuple[str, ...] | None:
    def source_of(written: str) -> str:
        declared = mapping(project.top.get("volumes"))
        if written not in declared:
            return written
        own = mapping(declared[written])
        is_external = own.get("external") == "true"
        return str(own.get("name") or (written if is_external else f"{project.name}_{written}"))

    if not (keys := mapping(volume)):
        source, colon, rest = str(volume).partition(":")
        return "-v", source_of(source) + colon + rest
    if "source" not in keys:
        return None
    source, target = source_of(str(keys["source"])), str(keys.get("target"))
    return bind(source, target, is_read_only=keys.get("read_only") == "true")


def _split(value: Any, key: str) -> list[str]:
    try:
        return shlex.split(value) if isinstance(value, str) else list(map(str, _listed(value)))
    except ValueError as error:
        raise InputError(f"The service's `{key}` cannot be split: {error}. Correct it.") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _env_file(path: Path) -> dict[str, str]:
    values = dotenv_values(stream=io.StringIO(read_text(path, "file of variables")))
    return {name: value for name, value in values.items() if value is not None}
