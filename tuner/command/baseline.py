"""Turns MODEL, --from, --server and the pinned flags into a template for the build at hand."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from tuner.command.reading import read_template, without_context
from tuner.command.shell.pasted import read_command_file, split_command
from tuner.command.sources import Hub
from tuner.command.typed import TypedCommand
from tuner.core.errors import InputError
from tuner.core.events import Say
from tuner.core.units import parse_budget
from tuner.core.wishes import Wishes, path_text
from tuner.fetch.hub import is_hub_name
from tuner.llama.build import probe_build
from tuner.llama.environment import probing_environment
from tuner.llama.locating import find_server
from tuner.llama.template import Template
from tuner.models.model import open_model


def read_command(wishes: Wishes, say: Say | None = None) -> tuple[Template, list[str]]:
    """`say` is told of downloads. Without it, as in a dry run, there are none."""
    text, model = wishes.from_command, path_text(wishes.model)
    if text is None and model is None:
        raise InputError(
            "No model was given. Run `spectune MODEL.gguf`, or `spectune --from 'llama-server "
            "...'`; `spectune demo` needs neither."
        )
    if model is not None and not is_hub_name(model):
        open_model(Path(os.path.expanduser(model)))  # the likeliest mistake, so it is told first
    command = _typed_command(text, model)
    if wishes.saved:
        command = replace(command, route=wishes.saved.route, saved=wishes.saved)
    server = find_server(path_text(wishes.server), command.program)
    env = probing_environment(command.variables, command.unset)
    build = probe_build(server, env, parse_budget(wishes.budget))
    hub = Hub(say, env | ({"HF_TOKEN": token} if (token := _hub_token(command)) else {}))
    template, notes = read_template(build, command, list(map(str, wishes.pinned)), model, hub)
    if command.wrapper and not shutil.which(command.wrapper[0], path=env.get("PATH")):
        problem = f"--from starts with {command.wrapper[0]}, which is not installed here."
        if say is not None:
            raise InputError(f"{problem} Install it, or remove it from the command.")
        notes.append(problem)
    return template if wishes.ctx is None else without_context(template), notes


def _typed_command(text: str | None, model: str | None) -> TypedCommand:
    if text is None:
        return TypedCommand()
    if text.startswith("@") and "\n" not in text and not text.lower().startswith("@echo "):
        return read_command_file(Path(os.path.expanduser(text[1:])), model)
    return split_command(text, model)


def _hub_token(command: TypedCommand) -> str | None:
    pairs = zip(command.words, command.words[1:], strict=False)
    typed = next((token for flag, token in pairs if flag in ("-hft", "--hf-token")), None)
    return typed or command.variables.get("HF_TOKEN") or os.environ.get("HF_TOKEN")
