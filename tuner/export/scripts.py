"""Scripts that start the server, for a POSIX shell and for PowerShell.

The PowerShell one starts it through .NET. The call operator would leave the variables set in the
caller's session, and before PowerShell 7.3 it drops the quotes inside an argument.
"""

import itertools
import os
import shlex
import struct
from collections.abc import Iterable

from tuner.core.command import Command
from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, heading, text_of
from tuner.llama.flags import split_argv

ARGUMENTS_NOTE = "Arguments are passed on to llama-server, after the tuned ones."
# PowerShell hands a script `3,2` as a list, hence the join.
_START = r"""$quoted = foreach ($word in $words + $args) {
    '"' + ($word -join ',' -replace '(\\*)"', '$1$1\"' -replace '(\\+)\z', '$1$1') + '"'
}
$start.Arguments = $quoted -join ' '
$start.UseShellExecute = $false
$start.WorkingDirectory = (Get-Location -PSProvider FileSystem).ProviderPath
$process = [System.Diagnostics.Process]::Start($start)
$process.WaitForExit()
exit $process.ExitCode"""


def render_sh(profile: Profile) -> Document:
    lines = ["#!/bin/sh", *heading(profile, ARGUMENTS_NOTE), *script_lines(profile.recommended)]
    return Document(text_of(lines))


def script_lines(command: Command) -> list[str]:
    lines = [f': "${{{name}:?set it first}}"; export {name}' for name in command.requires]
    lines += [f"unset {name}" for name in command.unset]
    lines += [f"export {name}={_quote(value)}" for name, value in command.env.items()]
    program, groups = split_argv(command)
    parts = [f"exec {_words(program)}", *(_words(group.words) for group in groups), '"$@"']
    return [*lines, " \\\n  ".join(parts)]


def _words(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """Quote a word for sh, with `printf` for control characters because dash has no $'...'.

    Newlines are written as they are, since `$(printf ...)` would lose a final one.
    """
    pieces = []
    for is_plain, run in itertools.groupby(word, lambda c: c.isprintable() or c == "\n"):
        text = "".join(run)
        octal = "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
        pieces.append(shlex.quote(text) if is_plain else f"\"$(printf '{octal}')\"")
    return "".join(pieces) or "''"


def render_ps1(profile: Profile) -> Document:
    return Document(
        text_of([*heading(profile, ARGUMENTS_NOTE), *powershell_lines(profile.recommended)])
    )


def powershell_lines(command: Command) -> list[str]:
    program, groups = split_argv(command)
    rows = filter(None, [program[1:], *(group.words for group in groups)])
    variables = "$start.EnvironmentVariables"
    return [
        "$ErrorActionPreference = 'Stop'",
        *(f"if (-not $env:{name}) {{ throw 'Set {name} first.' }}" for name in command.requires),
        "$start = New-Object System.Diagnostics.ProcessStartInfo",
        f"$start.FileName = {_ps_quote(program[0])}",
        *(f"[void]{variables}.Remove('{name}')" for name in command.unset),
        *(f"{variables}['{name}'] = {_ps_quote(value)}" for name, value in command.env.items()),
        "$words = @(",
        *(f"    {_ps_words(row)}" for row in rows),
        ")",
        _START,
    ]


def _ps_words(words: Iterable[str]) -> str:
    return ", ".join(map(_ps_quote, words))


def _ps_quote(word: str) -> str:
    """Quote a word in ASCII only, as Windows PowerShell reads a script in the system code page."""
    if word.isascii() and word.isprintable():
        return "'" + word.replace("'", "''") + "'"
    try:
        units = struct.iter_unpack("<H", word.encode("utf-16-le"))
    except UnicodeEncodeError:
        raise cannot_hold("A PowerShell script", word, "it is not Unicode text") from None
    return '"' + "".join(_escape(unit) for (unit,) in units) + '"'


def _escape(unit: int) -> str:
    is_plain = 0x20 <= unit < 0x7F and chr(unit) not in '"$`'
    return chr(unit) if is_plain else f"$([char]0x{unit:04X})"
