"""Tells which shell a command was written for."""

import re
from pathlib import Path

from tuner.core.command import CMD, POSIX, POWERSHELL, users_quoting

_SUFFIXES = {".sh": POSIX, ".bash": POSIX, ".bat": CMD, ".cmd": CMD, ".ps1": POWERSHELL}
_QUOTES_AND_COMMENTS = re.compile(r"""("[^"\n]*")|('[^'\n]*')|(?<!\S)#[^\n]*""")
# Each group is named for a shell. The first sign in the text decides.
_SIGNS = re.compile(
    r"""(?P<powershell>^(?:&\ |\$[\w:]+\ *=|(?:param|if)\ *\(|set-location|<\#)|\$env:|\ `\ *$)
    | (?P<cmd>^(?:@|rem\ |::|setlocal|set\ \^?"?\w+=|cd\ /d|if\ not\ |start\ ")
        | \ \^\ *$ | %[a-z_]\w*% | %~dp0)
    | (?P<posix>^(?:\w+=|export\ |env\ )|\ \\\ *$|\$\([a-z]+\ )""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_WINDOWS_PATH = re.compile(r"""(?:^|[\s"])(?:[A-Za-z]:|\.\.?)\\|\A\S*\.exe\b[^\\]*\w\\\w""")


def declared_shell(text: str, file: Path | None) -> str | None:
    """The shell that a script names, by its first line or its file's ending."""
    if text.startswith("#!"):
        return POWERSHELL if "pwsh" in text.partition("\n")[0] else POSIX
    return _SUFFIXES.get(file.suffix.lower()) if file else None


def detect_shell(text: str) -> str:
    bare = _QUOTES_AND_COMMENTS.sub(lambda match: match[1] or ("''" if match[2] else ""), text)
    bare = "\n".join(" ".join(line.split()) for line in bare.split("\n")).strip()
    if sign := _SIGNS.search(bare):
        return str(sign.lastgroup)
    if users_quoting() == POSIX and not _WINDOWS_PATH.search(bare):
        return POSIX
    is_powershell = "''" in bare or (bare.startswith(".\\") and '\\"' not in bare)
    is_open = '"' not in bare and users_quoting() == POWERSHELL  # cmd would read it the same way
    return POWERSHELL if is_powershell or (is_open and not re.search(r"[,;(){}@$]", bare)) else CMD
