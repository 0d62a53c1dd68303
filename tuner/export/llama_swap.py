"""A llama-swap configuration with one model. llama-swap splits `cmd` itself, with no shell."""

import json
import re
import shlex
import subprocess
from collections.abc import Iterable

from tuner.core.command import Command
from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, heading, text_of
from tuner.export.shell import shell_words
from tuner.llama.grouping import ADDRESS, split_argv, words_of

_WHAT = "A llama-swap file"
_MACRO = re.compile(r"\$\{[\w.-]+\}")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\\\")


def render(profile: Profile) -> Document:
    command = profile.recommended
    program, groups = split_argv(command)
    is_windows = bool(_WINDOWS_PATH.match(command.argv[command.server_index]))
    join = _windows_words if is_windows else _posix_words
    notes = []
    if address := [group for group in groups if group.name in ADDRESS]:
        left_out = shell_words(words_of(address))
        notes.append(f"Clients reach llama-swap, not the server, so this is left out: {left_out}.")
    if is_windows and command.unset:
        notes.append(f"Start llama-swap without {', '.join(command.unset)} in its environment.")
    rows = [join(_guard(command))] if not is_windows and (command.unset or command.requires) else []
    rows += [join(program), "--port ${PORT}"]
    rows += [join(group.words) for group in groups if group not in address]

    env = [_string(f"{name}={value}") for name, value in command.env.items()]
    env += [f'"{name}=${{env.{name}}}"' for name in command.requires]
    names = ",".join(value for group in groups if group.name == "--alias" for value in group.values)
    aliases = [
        a for a in dict.fromkeys(map(str.strip, names.split(","))) if a not in ("", profile.name)
    ]
    lines = [
        *heading(
            profile, "Start it with `llama-swap --config FILE`, or copy the model into yours."
        ),
        "models:",
        f"  {_string(profile.name)}:",
        "    cmd: |",
        *(f"      {row}" for row in rows),
        *_list("env", env),
        *_list("aliases", [_string(alias) for alias in aliases]),
    ]
    return Document(text_of(lines), notes)


def _guard(command: Command) -> list[str]:
    """`env` can only add variables, and `${env.NAME}` lets an empty key through."""
    steps = [f"unset {' '.join(command.unset)}"] if command.unset else []
    steps += [f'test -n "${name}"' for name in command.requires]
    return ["/bin/sh", "-c", " && ".join([*steps, 'exec "$0" "$@"'])]


def _posix_words(words: Iterable[str]) -> str:
    # Macros are replaced before quotes are read, so a pair of quotes after the `$` hides one.
    return " ".join(shlex.quote(_printable(word)).replace("${", "$''{") for word in words)


def _windows_words(words: Iterable[str]) -> str:
    line = subprocess.list2cmdline(_without_macros(_printable(word)) for word in words)
    return re.sub(r"(\\+)$", r'\1\1""', line)  # a final backslash would continue the line


def _list(key: str, items: list[str]) -> list[str]:
    return [f"    {key}:", *(f"      - {item}" for item in items)] if items else []


def _string(text: str) -> str:
    return json.dumps(_without_macros(_printable(text)), ensure_ascii=False)


def _printable(word: str) -> str:
    if not word.isprintable():
        raise cannot_hold(_WHAT, word, "it has a line break or a control character")
    return word


def _without_macros(text: str) -> str:
    if macro := _MACRO.search(text):
        raise cannot_hold(_WHAT, text, f"llama-swap would read {macro[0]} as a macro")
    return text
