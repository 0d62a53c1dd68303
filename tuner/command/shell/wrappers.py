"""Finds the server behind the programs that start it, such as `env` and `numactl`."""

import re
from dataclasses import dataclass, replace

from tuner.command.shell.containers import read_container
from tuner.command.shell.scope import Scope, Unreadable, as_text, quoted
from tuner.command.typed import TypedCommand, program_name
from tuner.core.errors import InputError
from tuner.llama.container import engine_of


@dataclass(frozen=True)
class _Wrapper:
    valued: str = ""  # its flags that take the next word
    operands: int = 0  # words of its own after its flags
    is_kept: bool = True


_WRAPPERS = {
    "numactl": _Wrapper(
        "-i -w -m -N -C -p -P --interleave --weighted-interleave --membind --cpunodebind "
        "--physcpubind --preferred --preferred-many"
    ),
    "taskset": _Wrapper(operands=1),
    "chrt": _Wrapper(operands=1),
    "nice": _Wrapper("-n --adjustment"),
    "ionice": _Wrapper("-c -n --class --classdata"),
    "prlimit": _Wrapper(),
    "stdbuf": _Wrapper("-i -o -e"),
    "caffeinate": _Wrapper("-t"),
    "gamemoderun": _Wrapper(),
    # These only detach or watch the server, and a trial must be able to stop it.
    "nohup": _Wrapper(is_kept=False),
    "setsid": _Wrapper(is_kept=False),
    "time": _Wrapper("-f -o", is_kept=False),
}
_ELSEWHERE = {"sudo", "doas", "ssh", "wsl", "screen", "tmux", "systemd-run", "start-process"}
_COMMAND_FILES = (
    ".sh",
    ".bash",
    ".bat",
    ".cmd",
    ".ps1",
    ".txt",
    ".ini",
    ".yaml",
    ".yml",
    ".service",
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
# The `sh -c` that spectune itself writes, where `env` or llama-swap cannot do the job.
_PASSING_ON = re.compile(r'(?:unset ([\w ]+) && )?(?:test -n "\$\w+" && )*exec "\$0" "\$@"')


def unwrap(words: list[str], command: TypedCommand, scope: Scope) -> tuple[TypedCommand, list[str]]:
    """Split `words` into wrappers such as `numactl`, the server's program and its flags.

    Return `command` with those filled in, and the names of the wrappers that were dropped.
    """
    words, kept, dropped = list(words), list[str](), list[str]()
    variables, unset = dict(command.variables), set(command.unset)
    while words:
        name = program_name(words[0])
        if words[0] in ("exec", "command"):
            del words[0]
        elif (name, words[1:2]) == ("sh", ["-c"]) and (
            script := _PASSING_ON.fullmatch("".join(words[2:3]))
        ):
            unset.update((script[1] or "").split())
            del words[:3]
        elif name == "env":
            del words[: _follow_env(words, variables, unset, scope)]
        elif name == "sudo" and engine_of("".join(words[1:2])):
            dropped.append(words.pop(0))
        elif engine_of(words[0]) or name.endswith("-compose"):
            outside = replace(command, variables=variables)
            return read_container(words, outside, scope), dropped + kept[:1]
        elif wrapper := _WRAPPERS.get(name):
            length = _length(wrapper, words)
            kept += words[:length] if wrapper.is_kept else []
            dropped += [] if wrapper.is_kept else [name]
            del words[:length]
        else:
            break
    if not words:
        raise InputError("--from has no command. Give the whole llama-server command, in quotes.")
    program = None if words[0].startswith("-") else words.pop(0)
    if program is not None:
        words = _flags_of(program, words, scope)
    return replace(
        command,
        variables=variables,
        unset=frozenset(unset),
        wrapper=tuple(kept),
        program=program,
        words=tuple(words),
    ), dropped


def _length(wrapper: _Wrapper, words: list[str]) -> int:
    length = 1
    while length < len(words) and words[length].startswith("-"):
        length += 2 if words[length] in wrapper.valued.split() else 1
    length += wrapper.operands
    return length + (words[length : length + 1] == ["--"])


def _follow_env(words: list[str], variables: dict[str, str], unset: set[str], scope: Scope) -> int:
    """Applies `env`'s changes, and returns how many words it has."""
    at = 1
    while at < len(words):
        if words[at] in ("-u", "--unset") and _ASSIGNMENT.fullmatch(
            "".join(words[at + 1 : at + 2]) + "="
        ):
            at += 1
            variables.pop(words[at], None)
            unset.add(words[at])
        elif assignment := _ASSIGNMENT.fullmatch(words[at]):
            variables[assignment[1]] = as_text(assignment[2])
            unset.discard(assignment[1])
        elif at > 1 or not words[at].startswith("-"):
            return at + (words[at] == "--")
        elif words[at] != "--":
            raise Unreadable(
                f"--from has {quoted('env ' + scope.shown(words[at]))}, which spectune does not "
                "follow. Remove it."
            )
        at += 1
    return at


def _flags_of(program: str, words: list[str], scope: Scope) -> list[str]:
    name = program_name(program)
    if not words and re.search(r"llama-server\S*\s+-", program):
        raise InputError("--from has quotes around the whole command. Remove them.")
    if not words and name.endswith(_COMMAND_FILES):
        shown = scope.shown(program)
        raise InputError(
            f"--from is only the name of a file. To read the command in it, write `@{shown}`. "
            "A script that just passes its arguments on to llama-server goes in --server."
        )
    if name == "llama" and words[:1] in (["serve"], ["server"]):
        return words[1:]
    if name in ("llama-server", "llama") and words[:1] and not words[0][:1].isalpha():
        return words  # whatever is wrong with it is told with the flags
    is_shell = name in ("sh", "bash", "zsh", "cmd", "pwsh", "powershell")
    hides_server = any(program_name(word) == "llama-server" for word in words[1:2])
    has_operand = bool(words) and not words[0].startswith("-") and name != "llama-server"
    if name in _ELSEWHERE or is_shell or has_operand or (hides_server and "llama" not in name):
        scope.refuse_unknown([program] if is_shell else [program, *words])
        raise Unreadable(
            f"--from starts with {quoted(' '.join([program, *words[:1]]))}, but spectune must "
            "start and stop llama-server itself. Give the command from llama-server on, or put "
            "the wrapper in a script and give that as --server."
        )
    return words
