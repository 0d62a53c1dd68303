"""Exports the tuned command as a Windows batch file."""

from tuner.core.profile import Profile
from tuner.export.document import Document, cannot_hold, heading
from tuner.export.scripts import ARGUMENTS_NOTE
from tuner.export.shell import batch_text, batch_word
from tuner.llama.flags import split_argv

_MOST_CHARACTERS = 8000  # cmd cuts a command at 8191 characters


def render(profile: Profile) -> Document:
    command = profile.recommended
    texts = [*command.argv, *command.env.values()]
    for text in (each for each in texts if not each.isprintable()):
        raise cannot_hold("A batch file", text, "cmd has no way to write a control character")
    if len(whole := " ".join(map(batch_word, command.argv))) > _MOST_CHARACTERS:
        raise cannot_hold("A batch file", f"{whole[:40]}...", "it is too long for cmd")
    (program, *first), groups = split_argv(command)
    rows = [" ".join(map(batch_word, words)) for words in (first, *(g.words for g in groups))]
    lines = [
        "@echo off",
        *(f"rem {line.removeprefix('# ')}" for line in heading(profile, ARGUMENTS_NOTE)),
        "setlocal DisableDelayedExpansion",
        # cmd reads a batch file in the console's code page.
        *["chcp 65001 >nul"] * (not "".join(texts).isascii()),
        *(f"if not defined {n} (echo Set {n} first. 1>&2 & exit /b 1)" for n in command.requires),
        *(f"set {batch_text(f'{name}=')}" for name in command.unset),
        *(f"set {batch_text(f'{name}={value}')}" for name, value in command.env.items()),
        " ^\r\n  ".join([batch_text(program), *filter(None, rows), "%*"]),
    ]
    return Document("".join(f"{line}\r\n" for line in lines))
