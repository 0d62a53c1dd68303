"""Tells what `--from` was given: a command, a script, a llama-swap entry or a preset."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tuner.command.router import choose_model, is_preset, is_same_model
from tuner.command.shell import cmd, posix, powershell
from tuner.command.shell.dialects import declared_shell, detect_shell
from tuner.command.shell.llama_swap import Entry, expand_macros, is_llama_swap, read_entries
from tuner.command.shell.scope import Scope, refuse_binary
from tuner.command.shell.script import follow
from tuner.command.typed import TypedCommand
from tuner.core.command import CMD, POSIX, POWERSHELL
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.logs import COLOUR

MOST_CHARACTERS = 200_000
_READERS = {POSIX: posix.statements, CMD: cmd.statements, POWERSHELL: powershell.statements}
# What comes along from a web page or a terminal: colours, a code fence, or the prompt.
_FENCE = re.compile(r"\A\s*(?:```\w* *\n(.*)\n```|`([^`\n]+)`)\s*\Z", re.DOTALL)
_PROMPT = re.compile(
    r"\A(?:\([\w.-]+\) )?"
    r"(?:[$%>\u276f] |[\w.-]+@[\w.-]+:\S*[$#] |PS [^>\n]*> |[A-Za-z]:\\[^>\n ]*>)"
)
_PORT_MACRO = re.compile(r'--port\s+"?\$\{PORT}')
_MODEL_FLAGS = ("-m", "--model", "-hf", "-hfr", "--hf-repo")


def read_command_file(path: Path, model: str | None = None) -> TypedCommand:
    if os.path.isfile(path) and path.stat().st_size > 4 * MOST_CHARACTERS:
        raise _too_long(str(path))
    return split_command(read_text(path, "command file"), model, Path(os.path.abspath(path)))


def split_command(text: str, model: str | None = None, file: Path | None = None) -> TypedCommand:
    """Where the text has commands for several models, `model` chooses one."""
    if len(text) > MOST_CHARACTERS:
        raise _too_long("--from")
    text = text.replace("\r\n", "\n").removeprefix("\ufeff")
    text = _FENCE.sub(r"\1\2", COLOUR.sub("", text))
    refuse_binary(text)
    if re.search(r"^ *ExecStart=", text, re.MULTILINE):
        raise InputError("--from is a systemd unit. Give the command after its `ExecStart=`.")
    try:
        if is_preset(text):
            folders = (".", str(file.parent)) if file else (".",)
            return TypedCommand(preset=text, folders=folders)
        if is_llama_swap(text):
            return _llama_swap_command(read_entries(text), model, file)
        return _shell_command(_PROMPT.sub("", text.strip()), file)
    except RecursionError:
        raise InputError("--from is nested too deeply. Write out the command.") from None


def _shell_command(text: str, file: Path | None) -> TypedCommand:
    declared = declared_shell(text, file)
    has_macro = bool(not declared and _PORT_MACRO.search(text) and "PORT=" not in text)
    scope = Scope(declared or detect_shell(text), file, is_llama_swap=has_macro)
    return follow(_READERS[scope.shell](text, scope), scope, joins_lines=not declared)


def _llama_swap_command(
    entries: dict[str, Entry], model: str | None, file: Path | None
) -> TypedCommand:
    def read(entry: Entry) -> TypedCommand:
        refuse_binary(entry.cmd + "".join(entry.env.values()))
        scope = Scope(detect_shell(entry.cmd), file, is_llama_swap=True)
        for name, value in entry.env.items():
            scope.assign(name, expand_macros(value, scope), export=True)
        return follow(_READERS[scope.shell](entry.cmd, scope), scope, joins_lines=True)

    def serves_model(entry: Entry) -> bool:
        with suppress(InputError):  # other entries may run anything at all
            command = read(entry)
            return any(
                flag in _MODEL_FLAGS and is_same_model(value, model, command.locate)
                for flag, value in zip(command.words, command.words[1:], strict=False)
            )
        return False

    matching = [name for name, entry in entries.items() if len(entries) == 1 or serves_model(entry)]
    chosen = entries[choose_model(list(entries), matching, model, "the llama-swap file")]
    return replace(read(chosen), route=chosen.read_route())


def _too_long(what: str) -> InputError:
    return InputError(
        f"{what} is too long for a command: the limit is {MOST_CHARACTERS:,} characters. "
        "Give the llama-server command alone."
    )
