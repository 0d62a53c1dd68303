"""Turns MODEL, --from, --server and the pinned flags into a template for the build at hand."""

from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.core.wishes import Wishes, path_text
from tuner.fetch.cache import Say
from tuner.llama.build import probe_build
from tuner.llama.environment import probing_environment
from tuner.llama.locating import find_server
from tuner.llama.reading import read_template, without_context
from tuner.llama.shell import TypedCommand, split_command
from tuner.llama.template import Template
from tuner.models.model import open_model


def read_command(wishes: Wishes, say: Say | None = None) -> tuple[Template, list[str]]:
    text, model = wishes.from_command, path_text(wishes.model)
    if text is None and model is None:
        raise InputError(
            "No model was given. Run `spectune MODEL.gguf`, or `spectune --from 'llama-server "
            "...'`; `spectune demo` needs neither."
        )
    if model is not None:
        open_model(Path(model).expanduser())  # the likeliest mistake, so it is reported first
    if text is not None and text.startswith("@"):
        text = read_text(Path(text[1:]).expanduser(), "command file")
    command = TypedCommand() if text is None else split_command(text)
    server = find_server(path_text(wishes.server), command.program)
    build = probe_build(server, probing_environment(command.variables))
    template, notes = read_template(build, command, list(map(str, wishes.pinned)), model)
    return template if wishes.ctx is None else without_context(template), notes
