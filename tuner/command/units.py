"""Reads a systemd service: `ExecStart`, its variables and its folder, with any drop-ins."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dotenv import dotenv_values

from tuner.command.shell.scope import Scope
from tuner.command.shell.script import read_launch
from tuner.command.typed import TypedCommand
from tuner.core.command import POSIX
from tuner.core.errors import InputError
from tuner.core.files import read_text
from tuner.llama.environment import matters, notes_on_others

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|[^\s"'\\])+|(["'])""")
_QUOTE_OR_ESCAPE = re.compile(r"""\\(?:x[0-9a-fA-F]{2}|[0-7]{3}|.)|["']""")
_VARIABLE = re.compile(r"\$(?:\$|\{(\w+)})")
# A setting, and the program that does the same for a command.
_WRAPPERS = {"CPUAffinity": "taskset -c", "Nice": "nice -n"}
_NUMA_FLAGS = {"interleave": "--interleave", "bind": "--membind", "preferred": "--preferred"}
_NOT_APPLIED = re.compile(
    r"Memory(Max|High|SwapMax|Limit)|CPU(Quota|Weight|Scheduling\w+)|Allowed\w+|LimitMEMLOCK"
    r"|ExecStartPre|RootDirectory|RootImage|Bind\w*Paths|DeviceAllow"
)
_USER_FOLDERS = {"E": ".config", "S": ".local/state", "C": ".cache"}


def is_unit(text: str) -> bool:
    return bool(re.search(r"^ *(ExecStart *=|\[Container] *$)", text, re.MULTILINE))


def read_unit(text: str, file: Path | None) -> TypedCommand:
    drop_ins = sorted(file.parent.glob(f"{file.name}.d/*.conf")) if file else []
    settings = _settings("\n".join([text, *(read_text(each, "drop-in") for each in drop_ins)]))
    if len(starts := settings.get("ExecStart", [])) != 1:
        raise InputError(
            f"The unit has {'several' if starts else 'no'} `ExecStart` lines, and spectune reads "
            "one. Give the llama-server or `podman run` command itself."
        )
    scope = Scope(POSIX, None)
    user = "".join(settings.get("User", [])[-1:])

    def resolved(value: str) -> str:
        return re.sub("%(.)", lambda m: _specifier(m[1], file) or scope.unknown(m[0]), value)

    def words_of(key: str) -> list[str]:
        return [resolved(word) for line in settings.get(key, []) for word in _split(line)]

    pairs = (each.partition("=") for each in words_of("Environment"))
    variables = {name: value for name, equals, value in pairs if equals}
    from_files: dict[str, str] = {}
    for written in map(resolved, settings.get("EnvironmentFile", [])):
        scope.refuse_unknown([written])
        if written[:1] != "-" or os.path.isfile(written[1:]):
            lines = re.sub(r"\\\n", "", read_text(Path(written.lstrip("-")), "EnvironmentFile"))
            values = dotenv_values(stream=io.StringIO(lines), interpolate=False)
            from_files |= {name: value for name, value in values.items() if value is not None}
    unset = frozenset(words_of("UnsetEnvironment"))
    variables = {
        name: value for name, value in (variables | from_files).items() if name not in unset
    }
    home = os.path.expanduser(f"~{user}")
    folder = resolved("".join(settings.get("WorkingDirectory", [])[-1:])).lstrip("-")
    scope.refuse_unknown([folder])
    folders = (home,) if folder == "~" else (folder,) if folder else (home, "/")
    program, *rest = words_of("ExecStart") or [""]
    bare = program.lstrip("@-:+!")
    prefixes = program.removesuffix(bare)
    rest = rest["@" in prefixes :]  # after `@`, the next word is only the program's argv[0]
    if ":" not in prefixes:
        rest = [new for old in rest for new in _expanded(old, {"HOME": home} | variables, scope)]
    notes = tuple(
        f"The unit's {key} is not applied to the trials, and may change their speed or memory."
        for key in filter(_NOT_APPLIED.fullmatch, settings)
    )
    notes += notes_on_others(name for name in from_files if name not in settings["ExecStart"][0])
    variables = {n: v for n, v in variables.items() if n not in from_files or matters(n)}
    command = TypedCommand(variables, unset=unset, shell=POSIX, folders=folders, notes=notes)
    command = read_launch([*_wrappers(settings), bare, *rest], command, scope)
    return replace(command.apart_from_this_shell(), file=file)


def _settings(text: str) -> dict[str, list[str]]:
    """Map each key of the unit to its values. An empty value clears the earlier ones."""
    settings: dict[str, list[str]] = {}
    text = re.sub(r"^[ \t]*[#;].*\n?", "", text, flags=re.MULTILINE)
    for line in re.sub(r"\\[ \t]*\n", " ", text).split("\n"):
        key, equals, value = map(str.strip, line.partition("="))
        if equals:
            settings[key] = [*settings.get(key, []), value] if value else []
    return settings


def _split(line: str) -> Iterator[str]:
    for word in _WORD.finditer(line):
        if word[1]:
            raise InputError(f"The unit has a {word[1]} that is never closed. Check its quotes.")
        yield _unquoted(word[0])


def _unquoted(word: str) -> str:
    quote, data, at = "", b"", 0
    for mark in _QUOTE_OR_ESCAPE.finditer(word):
        data, at, text = data + os.fsencode(word[at : mark.start()]), mark.end(), mark[0]
        if text in "\"'" and quote in ("", text):
            quote = "" if quote else text
        elif re.fullmatch(r"""\\(x..|[0-3]..|[abfnrtv\\"'])""", text) and text != "\\x00":
            data += codecs.decode(text, "unicode_escape").encode("latin-1")
        else:
            data += b" " if text == "\\s" else os.fsencode(text)
    return os.fsdecode(data + os.fsencode(word[at:]))


def _expanded(word: str, variables: dict[str, str], scope: Scope) -> list[str]:
    """Expand a word of `ExecStart`: a lone `$NAME` is split into words, and `${NAME}` is not."""
    if re.fullmatch(r"\$\w+", word):
        return list(_split(variables.get(word[1:], "")))
    return [
        _VARIABLE.sub(lambda m: variables.get(m[1], scope.unknown(m[0])) if m[1] else "$", word)
    ]


def _specifier(letter: str, file: Path | None) -> str | None:
    home, name = Path.home(), file.stem if file else ""
    known = {"%": "%", "h": str(home), "u": home.name, "N": name, "p": name.partition("@")[0]}
    known |= dict.fromkeys("iI", name.partition("@")[2]) | {"n": file.name if file else ""}
    return str(home / _USER_FOLDERS[letter]) if letter in _USER_FOLDERS else known.get(letter)


def _wrappers(settings: dict[str, list[str]]) -> Iterator[str]:
    last = {key: ",".join(values[-1].split()) for key, values in settings.items() if values}
    if cores := settings.get("CPUAffinity"):  # repeated CPUAffinity lines add up
        last["CPUAffinity"] = ",".join(" ".join(cores).split())
    for key, program in _WRAPPERS.items():
        yield from [*program.split(), last[key]] if key in last else ()
    if flag := _NUMA_FLAGS.get(last.get("NUMAPolicy", "")):
        yield from ("numactl", f"{flag}={last.get('NUMAMask', 'all')}")
