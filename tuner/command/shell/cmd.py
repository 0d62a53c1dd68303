"""Parses a cmd.exe line or batch file into statements, expanding its variables."""

import os
import re
from collections.abc import Iterator

from tuner.command.shell.scope import Scope, Statement, unclosed

_COMMENT = re.compile(r"[\s@]*(?:rem\b|[:#])", re.IGNORECASE)
_VARIABLE = re.compile(
    r"(?<!\^)%(?:(?P<special>[%*]|~dp0)|(?P<argument>~?[a-z]*\d(?!\w*%))"
    r"|(?P<name>[a-z_][\w()]*)(?P<edit>:[^%\s^]*)?%)",
    re.IGNORECASE,
)
_TERM = r'(?:"[^"]*"|[^\s"=]+)'
_IF = re.compile(
    rf"if\s+(?:/i\s+)?(?:not\s+defined\s+(?P<missing>\w+)|(?:not\s+)?(?:(?:exist|defined|errorlevel)"
    rf"\s+{_TERM}|{_TERM}\s*(?:==|\s(?:equ|neq|[lg]eq|lss|gtr)\s)\s*{_TERM}))\s*",
    re.IGNORECASE,
)
_GUARD = re.compile(r"if not defined (\w+) \(echo [^()]*\) else ", re.IGNORECASE)
_PIECE = re.compile(
    r"""(?P<redirection>(?:(?<!\S)\d)?(?:>&\d|>>?\s*(?:"[^"]*"|[^\s&|]+)))
    | (?P<operator>&&?|\|\|?|\Z) | \^(?P<escaped>.) | "[^"]*"? | .""",
    re.VERBOSE,
)
_BUILT_IN = re.compile(r"(set|cd|chdir|pushd|echo|title)\b\s*(.*)", re.IGNORECASE)
_ARGUMENT_PIECE = re.compile(r'(?P<slashes>\\*)(?P<quote>")|\\+|.', re.DOTALL)


def statements(text: str, scope: Scope) -> Iterator[Statement]:
    is_delayed = "enabledelayedexpansion" in text.lower()
    for line in _lines(text):
        if is_delayed:
            line = re.sub(r"!(\w+)!", r"%\1%", line)
        line = expand_variables(line, scope).strip().lstrip("@")
        while guard := _GUARD.match(line):
            scope.required.add(guard[1])
            line = line[guard.end() :]
        if line.startswith(")"):
            yield from [] if line.endswith("(") else [Statement(["fi"])]
        elif condition := _IF.match(line):
            yield from _conditional(condition["missing"], line[condition.end() :], scope)
        else:
            yield from _commands(line, scope)


def expand_variables(line: str, scope: Scope) -> str:
    def value(match: re.Match[str]) -> str:
        if special := match["special"]:
            return {"%": "%", "*": ""}.get(special, scope.script_folder(match[0]) + os.sep)
        if match["argument"]:
            return scope.unknown(match[0]) if scope.script else match[0]
        if match["edit"]:
            return scope.unknown(match[0])
        if match["name"].upper() == "CD":
            return scope.folders[0]
        return scope.value_of(match["name"], match[0])

    return scope.with_macros(line) if scope.is_llama_swap else _VARIABLE.sub(value, line)


def split_arguments(line: str) -> list[str]:
    """Split a line as a Windows program does: backslashes are special only before a quote."""
    words: list[str] = []
    is_quoted = is_in_word = False
    closed_at = -1
    for piece in _ARGUMENT_PIECE.finditer(line):
        if piece[0].isspace() and not is_quoted:
            is_in_word = False
            continue
        if not is_in_word:
            words.append("")
            is_in_word = True
        if not piece["quote"]:
            words[-1] += piece[0]
            continue
        pairs, is_escaped = divmod(len(piece["slashes"]), 2)
        is_doubled = piece.start("quote") == closed_at
        words[-1] += "\\" * pairs + ('"' if is_escaped or is_doubled else "")
        if not is_escaped:
            closed_at, is_quoted = piece.end() if is_quoted else -1, not is_quoted
    if is_quoted:
        raise unclosed('"' + words[-1].partition("\0")[0])
    return words


def _lines(text: str) -> Iterator[str]:
    pending = ""
    for line in text.split("\n"):
        if _COMMENT.match(line) and not pending:
            continue
        line = line.rstrip()
        if (len(line) - len(line.rstrip("^"))) % 2:
            pending += line[:-1]
        else:
            yield pending + line.removesuffix(" \\")
            pending = ""
    yield pending


def _conditional(missing: str | None, body: str, scope: Scope) -> Iterator[Statement]:
    if missing and body.lower().startswith("set "):
        yield from _commands(body, scope) if scope.get(missing) is None else []
        return
    scope.required.update([missing] if missing else [])
    yield Statement(["if"])
    if body != "(":
        yield from _commands(body[1:].removesuffix(")") if body[:1] == "(" else body, scope)
        yield Statement(["fi"])


def _commands(line: str, scope: Scope) -> Iterator[Statement]:
    statement, text = Statement(), ""
    for piece in _PIECE.finditer(line):
        if piece["redirection"]:
            statement.dropped.append(scope.shown(piece[0]))
        elif piece["operator"] is None:
            text += piece["escaped"] or piece[0]
        else:
            if words := _words(text.strip(), statement, scope):
                statement.words = words
                yield statement
            statement, text = Statement(after=piece[0]), ""


def _words(text: str, statement: Statement, scope: Scope) -> list[str]:
    if built_in := _BUILT_IN.fullmatch(text):
        name, rest = built_in[1].lower(), built_in[2]
        if name == "set":
            return _set(rest, scope)
        if name in ("echo", "title"):
            return ["echo"]
        return ["cd", re.sub(r'(?i)^/d\s+|"', "", rest) or "."]
    words = split_arguments(text)
    if words and words[0].lower() == "start":
        return _started(words[2:] if text[5:].lstrip()[:1] == '"' else words[1:], statement)
    return words[1:] if words and words[0].lower() == "call" else words


def _set(text: str, scope: Scope) -> list[str]:
    if computed := re.match(r'/[ap]\s+"?(\w+)', text, re.IGNORECASE):
        return ["export", f"{computed[1]}={scope.unknown('set ' + scope.shown(text))}"]
    if text.startswith('"'):
        text = text[1:].rpartition('"')[0] or text[1:]
    name, equals, value = text.partition("=")
    if not equals:
        return ["echo"]
    return ["export", text] if value else ["unset", name]


def _started(words: list[str], statement: Statement) -> list[str]:
    """Return the command that cmd's `start` runs, dropping the switches that concern its window.

    With `/d`, `/affinity` or `/node`, `start` is kept, so that the command is refused later.
    """
    switches = ["start"]
    while words and re.fullmatch(r"/\w+", words[0]):
        switches.append(words.pop(0))
        if switches[-1].lower() in ("/d", "/affinity", "/node"):
            return ["start", switches[-1], *words]
    statement.dropped.append(" ".join(switches))
    return words
