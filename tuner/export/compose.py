"""Exports a Compose override file, which changes a service's command to the tuned one."""

import json

from tuner.core.command import COMPOSE, Command
from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.export.document import Document, heading, text_of
from tuner.llama.container import Container, is_lent
from tuner.llama.flags import split_argv


def is_a_service(command: Command) -> bool:
    return bool(command.route.origin and command.route.origin.kind == COMPOSE)


def render(profile: Profile) -> Document:
    if not is_a_service(profile.recommended):
        raise InputError(
            f"{profile.name} was not tuned from a Compose service. Tune with `--from "
            f"@compose.yml`, or export with `--to sh`."
        )
    advice = "Give it after your own file: docker compose -f compose.yml -f FILE up"
    return Document(text_of([*heading(profile, advice), *service_lines(profile.recommended)]))


def service_lines(command: Command) -> list[str]:
    container, origin = Container.in_argv(command.argv), command.route.origin
    assert container
    assert origin
    program, groups = split_argv(command)
    words = [*program[command.server_index + 1 :], *(w for group in groups for w in group.words)]
    lines = ["services:", f"  {json.dumps(origin.name)}:"]
    if entry := container.value_of("--entrypoint"):
        lines.append(f"    entrypoint: {_listed([entry])}")
    if lent := [each[1] for each in container.options if is_lent(each)]:
        lines.append(f"    volumes: {_listed(lent)}")
    # A flag outranks the variable that it was read from, but only a null removes the variable.
    if settings := [name for name in command.unset if name.startswith("LLAMA_ARG_")]:
        lines += ["    environment:", *(f"      {name}:" for name in settings)]
    return [*lines, f"    command: {_listed(words)}"]


def _listed(words: list[str]) -> str:
    return json.dumps(words, ensure_ascii=False).replace("$", "$$")
