"""Turns MODEL, --from, --server and the flags after `--` into a Template for the chosen build.

A Template is the user's parsed command, from which the command of every launch is made.
"""

import os
from dataclasses import replace
from pathlib import Path

from tuner.command.pasted import read_command_file, split_command
from tuner.command.reading import read_template, without_context
from tuner.command.running import RUNNING, read_running
from tuner.command.shell.containers import with_arguments
from tuner.command.sources import Hub
from tuner.command.typed import TypedCommand
from tuner.core.command import Route
from tuner.core.errors import InputError
from tuner.core.events import Say
from tuner.core.units import parse_budget
from tuner.core.wishes import Wishes, path_text
from tuner.fetch.hub import is_hub_name
from tuner.llama.build import Build, probe_build
from tuner.llama.engine import look_up
from tuner.llama.environment import is_carried, probing_environment
from tuner.llama.locating import find_server, installed_servers
from tuner.llama.template import Template
from tuner.models.model import open_model
from tuner.system.programs import find_program


def read_command(wishes: Wishes, say: Say | None = None) -> tuple[Template, list[str]]:
    """Return the Template for the user's command, and notes to show the user.

    Downloads are reported to `say`; if it is None, as in a dry run, nothing is downloaded.
    """
    text, model = wishes.from_command, path_text(wishes.model)
    if text is None and model is None:
        raise InputError(
            "No model was given. Run `spectune MODEL.gguf`, or `spectune --from 'llama-server "
            "...'`; `spectune demo` needs neither."
        )
    if text is None:
        _check_model(model)  # a bad MODEL is the likeliest mistake, so it is reported first
    command = _typed_command(text, model)
    if wishes.saved:
        command = replace(command, route=wishes.saved.route, saved=wishes.saved)
    if text and RUNNING.fullmatch(text) and command.route.names:
        model, command = command.route.names[0], replace(command, route=Route())
    elif model not in command.route.names and not _may_route(command):
        _check_model(model)
    command, build = _probe(command, wishes)
    env = probing_environment(command.variables, command.unset) | _caches_in(command)
    hub = Hub(say, env | ({"HF_TOKEN": token} if (token := _hub_token(command)) else {}))
    template, notes = read_template(build, command, list(map(str, wishes.pinned)), model, hub)
    if command.container and not os.path.exists(path := template.baseline.model):
        raise InputError(
            f"The container's model, {path}, is not a file that this user can see on the host. "
            "Mount its folder with `-v FOLDER:/models`, or give a copy first: spectune MODEL ..."
        )
    if command.wrapper and not find_program(command.wrapper[0], os.get_exec_path(env)):
        problem = f"--from starts with {command.wrapper[0]}, which is not installed here."
        if say is not None:
            raise InputError(f"{problem} Install it, or remove it from the command.")
        notes.append(problem)
    return template if wishes.ctx is None else without_context(template), notes


def _check_model(model: str | None) -> None:
    if model is not None and not is_hub_name(model):
        open_model(Path(os.path.expanduser(model)))


def _may_route(command: TypedCommand) -> bool:
    """Whether the command may start a router, in which case MODEL may name one of its models."""
    given = " ".join([*command.words, *command.variables]).lower().replace("_", "-")
    return bool(command.preset) or "-models-" in given


def _probe(command: TypedCommand, wishes: Wishes) -> tuple[TypedCommand, Build]:
    """Find the llama-server to tune and read what it supports; return the command and that build.

    If the command runs a container, `--server` names another image rather than a program.
    """
    chosen, seconds = path_text(wishes.server), parse_budget(wishes.budget)
    if not (typed := command.container):
        env = probing_environment(command.variables, command.unset)
        return command, probe_build(find_server(chosen, command.program), env, seconds)
    try:
        container, own, notes = look_up(replace(typed, image=chosen or typed.image))
    except InputError as error:
        if not (wishes.dry_run and (servers := installed_servers())):
            raise
        note = f"{error} This dry run reads the flags as {servers[0]} does; a tune would not start."
        typed = replace(typed, engine=typed.engine or ("docker",))
        command = replace(command, container=typed, notes=(*command.notes, note))
        return command, probe_build(servers[0], probing_environment({}), seconds)
    command = replace(command, container=container, notes=(*command.notes, *notes))
    if own and not (command.words or container.start):
        command = with_arguments(command, own)
    container = command.container or container
    carried = {n: v for n, v in command.variables.items() if is_carried(n) or "NVIDIA" in n}
    return command, probe_build(container.image, {}, seconds, replace(container, variables=carried))


def _caches_in(command: TypedCommand) -> dict[str, str]:
    """The variables that point `-hf` at the host folders where a container caches its models."""
    if not command.container:
        return {}
    hub = command.variables.get("HF_HOME", "/root/.cache/huggingface") + "/hub"
    usual = {"LLAMA_CACHE": "/root/.cache/llama.cpp", "HF_HUB_CACHE": hub}
    inside = {name: command.variables.get(name, path) for name, path in usual.items()}
    return {"HF_HOME": ""} | {
        n: command.container.outside(path) or "" for n, path in inside.items()
    }


def _typed_command(text: str | None, model: str | None) -> TypedCommand:
    if text is None:
        return TypedCommand()
    if running := RUNNING.fullmatch(text):
        return read_running(int(running[1]) if running[1] else None, model)
    if text.startswith("@") and "\n" not in text and not text.lower().startswith("@echo "):
        return read_command_file(Path(os.path.expanduser(text[1:])), model)
    return split_command(text, model)


def _hub_token(command: TypedCommand) -> str | None:
    pairs = zip(command.words, command.words[1:], strict=False)
    typed = next((token for flag, token in pairs if flag in ("-hft", "--hf-token")), None)
    return typed or command.variables.get("HF_TOKEN") or os.environ.get("HF_TOKEN")
