"""Follows a script's statements to the one that starts the server."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.command.shell import cmd, posix, powershell
from tuner.command.shell.scope import Scope, Statement, Unreadable, as_text, quoted, refuse_binary
from tuner.command.shell.wrappers import unwrap
from tuner.command.typed import TypedCommand, locate, program_name
from tuner.core.command import CMD, POSIX, POWERSHELL
from tuner.core.errors import InputError
from tuner.llama.container import split_run
from tuner.llama.environment import LOOKS_SECRET, SECRET_FLAGS
from tuner.system.programs import find_program

_READERS = {POSIX: posix.statements, CMD: cmd.statements, POWERSHELL: powershell.statements}
_TESTS = {"[", "[[", "test"}
_HARMLESS = {
    *_TESTS,
    *(":", "true", "elif", "echo", "printf", "clear", "exit", "return", "wait", "popd"),
    *("shopt", "setlocal", "endlocal", "pause", "cls", "color", "chcp", "throw", "read-host"),
    *("write-host", "write-output", "write-warning", "write-error", "clear-host", "pop-location"),
    "set-strictmode",
}
# These commands have side effects, but none that changes the server's command.
_SIDE_EFFECTS = {"mkdir", "sleep", "ulimit", "trap", "disown", "pkill", "killall", "taskkill"}
_LOGGERS = {"tee", "ts", "cat", "logger", "tee-object", "out-file", "out-null", "out-host"}
_CONTROL = {"for", "foreach", "while", "until", "case", "switch", "goto", "function", "eval"}
_SOURCING = {".", "source"}
_NAME = re.compile(r"\$?[A-Za-z_]\w*", re.ASCII)
# An exported variable that the script itself expands is taken to be for the script alone, unless
# its name matches this.
_READ_BY_THE_SERVER = re.compile(
    r"(LLAMA_ARG|GGML|CUDA|HIP|ROCR|HSA|VK|ZES|ONEAPI|SYCL|OMP|MKL|HF|LD|DYLD)_\w+"
    r"|LLAMA_(API_KEY|CACHE)|PATH"
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


@dataclass
class _Reader:
    scope: Scope
    joins_lines: bool
    launches: list[tuple[list[str], TypedCommand]] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    depth: int = 0  # how many conditions or blocks enclose the current statement
    previous: str = ""

    def take(self, statement: Statement) -> None:
        scope, words = self.scope, statement.words
        name = words[0].lower()
        is_guarded = statement.after == "||" or (statement.after, self.previous) == ("&&", "test")
        self.previous = "test" if name in _TESTS else name
        if name in ("if", "{", "fi", "}"):
            self.depth = max(self.depth + (1 if name in ("if", "{") else -1), 0)
            if name == "{" and words[1:]:
                self.take(Statement(words[1:]))
        elif statement.after.rstrip("&") == "|":
            if name not in _LOGGERS:
                raise _refusal(f"a pipe into {quoted(scope.shown(words[0]))}", "quote the `|`")
            self.dropped += [scope.shown(" ".join(["|", *words])), *statement.dropped]
        elif name in _SIDE_EFFECTS:
            self.dropped.append(scope.shown(" ".join(words)))
        elif name in _CONTROL:
            raise _refusal(f"`{name}`", "give the command that it ends up running")
        elif name in _SOURCING and words[1:]:
            raise Unreadable(
                f"--from has {quoted(scope.shown(' '.join(words[:2])))}, and spectune runs no "
                "script. Run that line in your shell first, and remove it from the command."
            )
        elif name == "read" or words[:2] == ["printf", "-v"]:
            for variable in scope.values.keys() & words[1:]:
                scope.assign(variable, scope.unknown(f"{name} {variable}"))
        elif name in _HARMLESS:
            pass
        elif self.depth or is_guarded:
            shown = scope.shown(words[1] if name in ("export", "declare") and words[1:] else name)
            raise _refusal(f"{quoted(shown.partition('=')[0])} under a condition", "make it plain")
        elif not self._follow(name, words[1:]):
            self._launch(statement)

    def _follow(self, name: str, arguments: list[str]) -> bool:
        """Does what a built-in command would, if `name` is one."""
        scope = self.scope
        operands = [word for word in arguments if not word.startswith("-")]
        if name in ("export", "declare", "readonly", "local"):
            for variable, equals, value in (word.partition("=") for word in operands):
                if not _NAME.fullmatch(variable):
                    raise _refusal(f"the variable {quoted(scope.shown(variable))}", "rename it")
                if equals or variable in scope.values:
                    value = value if equals else scope.values[variable]
                    scope.assign(variable, value, export=name == "export" or "-x" in arguments)
        elif name == "unset":
            for variable in filter(_NAME.fullmatch, operands):
                scope.remove(variable)
        elif name in ("cd", "pushd"):
            scope.refuse_unknown(operands)
            folder = operands[0] if operands else "~"
            scope.folders = tuple(locate(folder, (old,), scope.shell) for old in scope.folders)
        elif name == "set":
            if operands and "--" in arguments:
                raise _refusal("`set --`", "put its words in the command")
            switches = [word for word in arguments if re.fullmatch(r"[-+]\w*a\w*", word)]
            scope.exports_all = switches[-1][0] == "-" if switches else scope.exports_all
        else:
            return False
        return True

    def _launch(self, statement: Statement) -> None:
        self.dropped += statement.dropped
        words, is_new_line = statement.words, statement.after in ("\n", "")
        if self.launches and is_new_line and (words[0][:1] == "-" or self.scope.is_llama_swap):
            if not self.joins_lines:
                raise InputError(
                    f"A line of --from starts with {quoted(self.scope.shown(words[0]))}, but the "
                    "line before it is not continued, so a shell would stop there. Join them."
                )
            self.launches[-1][0].extend(words)
        elif words != ["exec"]:  # by itself, it only redirects
            self.launches.append((words, _surroundings(self.scope)))
            if len(self.launches) > 1:
                self._refuse_second()

    def _refuse_second(self) -> None:
        others = [
            words
            for words, _ in self.launches
            if not split_run(words)
            and not any(program_name(word) in ("llama-server", "llama") for word in words)
        ]
        if not others:
            raise Unreadable("--from starts more than one server. Give the command of one.")
        other = next((w for w in others[0] if w != "env" and "=" not in w), others[0][0])
        raise _refusal(f"another command, {quoted(self.scope.shown(other))}", "quote it as text")


def follow(text: str, scope: Scope, *, joins_lines: bool) -> TypedCommand:
    """Read a script, and return the one llama-server command that it starts.

    `joins_lines` lets a line of flags continue the line before it, as in llama-swap.
    """
    reader = _Reader(scope, joins_lines)
    for statement in _READERS[scope.shell](text, scope):
        reader.take(statement)
    if not reader.launches:
        raise InputError("--from has no command. Give the whole llama-server command, in quotes.")
    return read_launch(*reader.launches[0], scope, reader.dropped)


def read_launch(
    words: list[str], command: TypedCommand, scope: Scope, left_out: Sequence[str] = ()
) -> TypedCommand:
    """Complete `command` from `words`, the statement that starts the server.

    `command` arrives with the variables and the folder in which that statement runs.
    """
    words, notes = _without_macros(words, scope)
    command, dropped = unwrap(words, command, scope)
    variables = {
        name: _with_absolute_folders(name, value, command)
        for name, value in command.variables.items()
    }
    for name in filter(LOOKS_SECRET.fullmatch, variables):
        variables[name] = "" if scope.sources(variables[name]) else variables[name]
    texts = [*variables.values(), *command.wrapper, command.program or "", *command.words]
    texts += command.container.words if command.container else []
    scope.refuse_unknown(texts)
    refuse_binary("".join([*texts, *command.folders]))
    if dropped := [*dropped, *left_out]:
        notes.append(f"Left out of trials and of the answer: {', '.join(map(quoted, dropped))}.")
    command = replace(command, variables=variables, notes=(*command.notes, *notes))
    return replace(
        command,
        program=command.program and _path_of(command.program, command),
        wrapper=tuple(w if w[:1] != "." else command.locate(w) for w in command.wrapper),
    )


def _surroundings(scope: Scope) -> TypedCommand:
    variables = {
        name: as_text(value)
        for name, value in scope.values.items()
        if name in scope.exported
        and (name not in scope.used or _READ_BY_THE_SERVER.fullmatch(name))
    }
    for name in scope.required & set(SECRET_FLAGS.values()):
        variables.setdefault(name, "")
    notes = [
        f"{name} is set but not exported, so llama-server never sees it."
        for name in scope.values
        if name not in scope.exported | scope.used and _READ_BY_THE_SERVER.fullmatch(name)
    ]
    return TypedCommand(
        variables,
        unset=frozenset(scope.unset),
        shell=scope.shell,
        folders=scope.folders,
        notes=tuple(notes),
    )


def _without_macros(words: list[str], scope: Scope) -> tuple[list[str], list[str]]:
    """Drop llama-swap's `--port ${PORT}`, and blank any key or token whose value is unknown.

    Neither needs a value, since trials choose their own port and a key is never stored.
    """
    kept, notes = words[:1], []
    for word in words[1:]:
        if kept[-1:] == ["--port"] and scope.is_llama_swap and scope.sources(word) == ["${PORT}"]:
            kept.pop()
            notes.append(
                "`--port ${PORT}` is left out of the trials, and is put back when you export to "
                "llama-swap."
            )
        elif kept and kept[-1].replace("_", "-") in (*SECRET_FLAGS, "-hft") and scope.sources(word):
            kept.append("")
        else:
            kept.append(word)
    return kept, notes


def _with_absolute_folders(name: str, value: str, command: TypedCommand) -> str:
    if name not in _SEARCH_PATHS or command.shell != POSIX or command.container or "\0" in value:
        return value
    folders = filter(None, value.split(":"))
    return ":".join(folder if folder[0] in "/$" else command.locate(folder) for folder in folders)


def _path_of(program: str, command: TypedCommand) -> str:
    """The program's path, as far as the script decides it. A plain name may be left for PATH."""
    path = command.locate(program)
    if re.search(r"[/\\]", program):
        return path
    if command.shell == CMD and (here := find_program(program, [os.path.dirname(path)])):
        return here
    if "PATH" in command.variables:
        return find_program(program, os.get_exec_path(command.variables)) or program
    return program


def _refusal(what: str, alternative: str) -> InputError:
    return Unreadable(
        f"--from has {what}, and spectune reads only one plain launch of llama-server. "
        f"Remove it, or {alternative}."
    )
