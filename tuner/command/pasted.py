"""Works out what kind of text `--from` was given, and passes it to the right reader.

It may be a command, a script, a systemd unit, a router's preset, or a Compose or llama-swap file.
"""

import os
import re
from pathlib import Path

from tuner.command.compose import is_compose, read_compose
from tuner.command.llama_swap import is_llama_swap, read_llama_swap
from tuner.command.router import is_preset
from tuner.command.shell.dialects import declared_shell, detect_shell
from tuner.command.shell.scope import Scope, Unreadable, refuse_binary
from tuner.command.shell.script import follow
from tuner.command.typed import TypedCommand
from tuner.command.units import is_unit, read_unit
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.logs import COLOUR

MOST_CHARACTERS = 200_000
# What comes along from a web page or a terminal: colours, a code fence, or the prompt.
_FENCE = re.compile(r"\A\s*(?:```\w* *\n(.*)\n```|`([^`\n]+)`)\s*\Z", re.DOTALL)
_PROMPT = re.compile(
    r"\A(?:\([\w.-]+\) )?"
    r"(?:[$%>\u276f] |[\w.-]+@[\w.-]+:\S*[$#] |PS [^>\n]*> |[A-Za-z]:\\[^>\n ]*>)"
)
_PORT_MACRO = re.compile(r'(?:--port\s+"?|-p\s+\S*)\$\{PORT}')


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
    try:
        if is_unit(text):
            return read_unit(text, file)
        if is_preset(text):
            folders = (".", str(file.parent)) if file else (".",)
            return TypedCommand(preset=text, folders=folders, file=file)
        if is_compose(text):
            return read_compose(text, model, file)
        if is_llama_swap(text):
            return read_llama_swap(text, model, file)
        return _shell_command(_PROMPT.sub("", text.strip()), file)
    except Unreadable as error:
        raise InputError(f"{_place(str(error), text, file)}{error}{_way_out(text)}") from error
    except RecursionError:
        raise InputError("--from is nested too deeply. Write out the command.") from None


def _shell_command(text: str, file: Path | None) -> TypedCommand:
    declared = declared_shell(text, file)
    has_macro = bool(not declared and _PORT_MACRO.search(text) and "PORT=" not in text)
    scope = Scope(declared or detect_shell(text), file, is_llama_swap=has_macro)
    return follow(text, scope, joins_lines=not declared)


def _place(message: str, text: str, file: Path | None) -> str:
    """The "FILE, line N: " prefix for an error `message`, or "" if no line is found.

    N is the first line of `text` that holds what the message quotes in backticks.
    """
    piece = re.search(r"`(.+?)(?:\.\.\.)?`", message)
    lines = list(enumerate(re.sub(r"[ \t\"']", "", text).lower().split("\n"), 1))
    for words in (piece[1].split(), piece[1].split()[:1]) if piece and "\n" in text.strip() else ():
        bare = re.sub(r"[\"']", "", "".join(words)).lower()
        if found := [n for n, line in lines if bare in line and not line.startswith(("#", "rem"))]:
            return f"{file.name if file else 'In --from'}, line {found[0]}: "
    return ""


def _way_out(text: str) -> str:
    if re.search(r"docker|podman|^services:", text, re.MULTILINE):
        return ""
    return " Or start the server as you usually do, and give `--from running`."


def _too_long(what: str) -> InputError:
    return InputError(
        f"{what} is too long for a command: the limit is {MOST_CHARACTERS:,} characters. "
        "Give the llama-server command alone."
    )
