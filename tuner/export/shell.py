"""Writes a command for a shell. Whatever a path holds, it stays one word of text."""

import os
import re
import shlex
from collections.abc import Callable, Iterable

from tuner.command.shell.dialects import detect_shell
from tuner.core.command import CMD, POSIX, POWERSHELL, Command, users_quoting
from tuner.llama.container import image_index
from tuner.system.programs import users_shell

_POWERSHELL_PLAIN = re.compile(r"--?[A-Za-z][\w-]*|[A-Za-z][\w-]*|0|[1-9]\d{0,8}", re.ASCII)
_CMD_PLAIN = re.compile(r"[\w@+:./\\-]+(?<!\\)")
_CMD_SPECIAL = re.compile(r'[()%!^"<>&|]')


def shell_words(words: Iterable[str]) -> str:
    return " ".join(map(_posix_word, words))


def powershell_words(words: Iterable[str]) -> str:
    """Quote words as arguments for PowerShell 7.3 or later. To run the first, put `& ` in front."""
    return " ".join(w if _POWERSHELL_PLAIN.fullmatch(w) else powershell_string(w) for w in words)


def powershell_string(text: str) -> str:
    if text.isprintable():  # PowerShell takes typographic quotes for plain ones
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"
    return '"' + re.sub(r"[^\w ./-]", lambda char: f"`u{{{ord(char[0]):x}}}", text) + '"'


def words_for(shell: str, words: Iterable[str]) -> str:
    words = list(words)
    if shell == CMD and all(map(str.isprintable, words)):
        return " ".join(map(_cmd_word, words))
    return shell_words(words) if shell == POSIX else powershell_words(words)


def own_words(*words: str) -> str:
    """Quote words as arguments for the shell that the user is in."""
    return words_for(users_quoting(), words)


def unsetting(name: str) -> str:
    """What the user would type to remove a variable."""
    by_shell = {"cmd": "set {}=", "powershell": "Remove-Item Env:{}", "fish": "set -e {}"}
    return by_shell.get(users_shell(), "unset {}").format(name)


def batch_word(word: str) -> str:
    """Quote an argument for a batch file, where `%` must be doubled as no caret escapes it."""
    return _cmd_word(word, is_batch=True)


def batch_text(text: str) -> str:
    """Quote text that cmd itself reads in a batch file, such as the argument of `set`."""
    return _hidden_from_cmd(f'"{text}"', is_batch=True)


def shell_command(command: Command) -> str:
    """Write the command as one line for its shell.

    The line starts nothing if a required secret is not set.
    """
    texts = [*command.argv, *command.env.values()]
    if command.shell == CMD and all(map(str.isprintable, texts)):
        return _cmd_command(command)
    if command.shell in (CMD, POWERSHELL):  # cmd.exe has no way to write a control character
        return _powershell_command(command)
    return _posix_command(command)


def shared_command(command: Command) -> str:
    """Like `shell_command`, for a shared command whose paths have `~` for the home folder.

    For sh, each `~/` is left outside the quotes, so that it is expanded.
    """
    if command.shell != POSIX:
        return shell_command(command)

    def spell(word: str) -> str:
        """Quote all but a `~/` at the start or after a colon, which sh expands in a variable."""
        parts = enumerate(re.split(r"((?:^|:)~/)", word))
        return "".join(part if n % 2 else _posix_word(part) for n, part in parts if part) or "''"

    return _posix_command(command, spell)


def _posix_word(word: str) -> str:
    if not word.isprintable():
        # Printed raw, a control character would act on the terminal and not survive a paste.
        return "$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(word)) + "'"
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted == word and "%" in word else quoted  # bare, `%` looks like cmd's


def _posix_command(command: Command, spell: Callable[[str], str] = _posix_word) -> str:
    words = [f'{name}="${{{name}:?set it first}}"' for name in command.requires]
    words += [f"{name}={spell(value)}" for name, value in command.env.items()]
    argv = list(command.argv)
    if command.unset and not image_index(argv):  # a container inherits nothing
        if "=" in argv[0]:  # env would take it for an assignment
            argv[:0] = ["sh", "-c", 'exec "$0" "$@"']
        argv[:0] = ["env", *(word for name in command.unset for word in ("-u", name))]
    return " ".join([*words, *map(spell, argv)])


def _powershell_command(command: Command) -> str:
    steps = [f"if (-not $env:{name}) {{ throw 'Set {name} first' }}" for name in command.requires]
    steps += [f"$env:{name} = {powershell_string(value)}" for name, value in command.env.items()]
    steps += [f"$env:{name} = $null" for name in command.unset]
    return "; ".join([*steps, f"& {powershell_words(command.argv)}"])


def _cmd_command(command: Command) -> str:
    guards = [f"if not defined {name} (echo Set {name} first) else " for name in command.requires]
    values = {**command.env, **dict.fromkeys(command.unset, "")}
    steps = ["set " + _hidden_from_cmd(f'"{name}={value}"') for name, value in values.items()]
    line = "".join(guards) + " & ".join([*steps, words_for(CMD, command.argv)])
    # At a prompt `setlocal` does nothing. It lets --from recognise the line as one for cmd.
    return line if detect_shell(line) == CMD else f"setlocal & {line}"


def _cmd_word(word: str, *, is_batch: bool = False) -> str:
    """Quote a word twice: for the program, which splits its own command line, and then for cmd."""
    if _CMD_PLAIN.fullmatch(word):
        return word
    escaped = re.sub(r'(\\*)("|\Z)', lambda m: m[1] * 2 + ('\\"' if m[2] else ""), word)
    return _hidden_from_cmd(f'"{escaped}"', is_batch=is_batch)


def _hidden_from_cmd(quoted: str, *, is_batch: bool = False) -> str:
    """Escape a double-quoted word wherever cmd would still act on its characters.

    To cmd, an inner quote ends the quoting, and `%` is special even within quotes.
    """
    inner = quoted[1:-1]
    is_exposed = '"' in inner and _CMD_SPECIAL.search(inner.replace('"', ""))
    if ("%" in inner and not is_batch) or inner.count('"') % 2 or is_exposed:
        quoted = _CMD_SPECIAL.sub(
            lambda c: c[0] if is_batch and c[0] == "%" else f"^{c[0]}", quoted
        )
    return quoted.replace("%", "%%") if is_batch else quoted
