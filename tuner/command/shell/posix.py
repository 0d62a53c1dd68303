"""Parses sh or bash text into statements, expanding its quotes and variables."""

import os
import re
from collections.abc import Iterator

from tuner.command.shell.scope import (
    BREAK,
    QUOTED,
    Scope,
    Statement,
    as_array,
    as_text,
    as_words,
    unclosed,
)
from tuner.core.errors import InputError

_END = re.compile(r"[\s;&|<>()]|\\[^\S\n]+\n|\\\Z|\Z")
_LLAMA_SWAP_END = re.compile(r"\s|;\s|\\[^\S\n]*(?:\n|\Z)|\Z")  # llama-swap uses no shell
_HOME = re.compile(r"~[\w.-]*(?=[/\s:;]|\Z)")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:\\\S*")
_ALL_OF = re.compile(r'"(\$@|\$\{\w*(?:\[@]|@)})"')
_SINGLE_QUOTED = re.compile(r"'([^']*)'|\$'((?:\\.|[^'\\])*)'", re.DOTALL)
_C_ESCAPE = re.compile(rb"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|x([0-9a-fA-F]{1,2})|(.))", re.DOTALL)
_C_LETTERS = dict(zip(b"abefnrtv\\'\"", b"\a\b\x1b\f\n\r\t\v\\'\"", strict=True))
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?!$])", re.ASCII)
_PARAMETER = re.compile(r"(?:env\.)?(\w+|[@*])(?:\[[@*]])?(?:(:[-=+?])(.*))?", re.DOTALL)
_PRINTF = re.compile(r"\$\(printf '((?:\\[0-7]{3})+)'\)")  # dash's way to a control character
_NOISE = re.compile(r'2>&1|[2&]?>\s*/dev/null|&&|-[-fP]|[\s";]')
_OWN_FOLDER = re.compile(
    r"\$\{0%/\*}|(\$\((cd|realpath|readlink))*\$\(dirname(\$\((realpath|readlink))?"
    r"\$\{?(0|BASH_SOURCE(\[0])?)}?\)+(pwd\))?"
)
# Spaces and comments, with continuations, which a web page may have joined to the next flag.
_GAP = re.compile(r"(?:[^\S\n]|\\[^\S\n]*(?:\n|\Z)|\\ +(?=-)|`#[^`\n]*`)*(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d?>&[\d-]|(?:\d?>[>&|]?|&>>?|<(?=\s*/dev/null))[^\S\n]*")
_OPERATOR = re.compile(r"&&|\|\||\|&?|[\n;&]|\Z")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(\(?)", re.ASCII)
_DECLARING = ("export", "declare", "readonly", "local")


def read_word(text: str, at: int, scope: Scope, *, is_value: bool = False) -> tuple[str, int]:
    """Return the expanded word that starts at `at`, and the index where it ends.

    `is_value` marks the value of an assignment, whose expansions are not split at spaces.
    """
    parts, end = [], _LLAMA_SWAP_END if scope.is_llama_swap else _END
    if start := _HOME.match(text, at) or _WINDOWS_PATH.match(text, at):
        parts, at = [os.path.expanduser(start[0])], start.end()
    elif text.startswith(("\u2018", "\u201c"), at):
        raise InputError(f"--from has a typographic quote, {text[at]}. Type a plain one for it.")
    while not end.match(text, at):
        if every := _ALL_OF.match(text, at):
            part, at = _expand(every[1], 0, scope)[0], every.end()
        elif text[at] == '"':
            part, at = _double_quoted(text, at, scope)
        elif text.startswith(("'", "$'"), at):
            part, at = _single_quoted(text, at)
        elif text[at] == "\\":
            part, at = text[at + 1].replace("\n", ""), at + 2
        else:
            part, at = _expand(text, at, scope)
            part = part if is_value else re.sub(r"[ \t\n]+", BREAK, part)
        parts.append(part)
    return "".join(parts), at


def _single_quoted(text: str, at: int) -> tuple[str, int]:
    string = _SINGLE_QUOTED.match(text, at)
    if string is None:
        raise unclosed(text[at:])
    if string[2] is None:
        return QUOTED + string[1], string.end()
    return QUOTED + _unescaped(string[2]), string.end()


def _unescaped(text: str) -> str:
    return os.fsdecode(_C_ESCAPE.sub(_c_character, os.fsencode(text)).partition(b"\0")[0])


def _c_character(escape: re.Match[bytes]) -> bytes:
    if escape[3] is None:
        return bytes([int(escape[1], 8) if escape[1] else int(escape[2], 16)])
    return bytes([_C_LETTERS[escape[3][0]]]) if escape[3][0] in _C_LETTERS else escape[0]


def _double_quoted(text: str, start: int, scope: Scope) -> tuple[str, int]:
    parts, at = [QUOTED], start + 1
    while not text.startswith('"', at):
        if at == len(text):
            raise unclosed(text[start:])
        if text[at] == "\\" and text.startswith(("$", "`", '"', "\\", "\n"), at + 1):
            part, at = text[at + 1].replace("\n", ""), at + 2
        else:
            part, at = _expand(text, at, scope)
        parts.append(as_text(part))
    return "".join(parts), at + 1


def _expand(text: str, at: int, scope: Scope) -> tuple[str, int]:
    """Return the value of the `$` or backtick expansion at `at`, and the index where it ends.

    If none starts there, the value is the one character at `at`.
    """
    if variable := _VARIABLE.match(text, at):
        return _parameter(variable[1], variable[0], scope), variable.end()
    if printed := _PRINTF.match(text, at):
        return _unescaped(printed[1]), printed.end()
    if not text.startswith(("${", "$(", "`"), at):
        return text[at], at + 1
    end = _closing(text, at)
    source = text[at:end]
    tidied = _NOISE.sub("", source)
    if _OWN_FOLDER.fullmatch(tidied):
        if scope.script and re.search(r"dirname\$\(re", tidied):
            return str(scope.script.resolve().parent), end
        return scope.script_folder(source), end
    if tidied in ("$(pwd)", "`pwd`"):
        return scope.folders[0], end
    is_parameter = source.startswith("${")
    return _parameter(source[2:-1], source, scope) if is_parameter else scope.unknown(source), end


def _closing(text: str, at: int) -> int:
    if text[at] == "`":
        if end := text.find("`", at + 1) + 1:
            return end
        raise unclosed(text[at:])
    opening, depth = text[at + 1], 0
    for bracket in re.compile("[{}]" if opening == "{" else "[()]").finditer(text, at):
        depth += 1 if bracket[0] == opening else -1
        if depth == 0:
            return bracket.end()
    raise unclosed(text[at:])


def _parameter(inner: str, source: str, scope: Scope) -> str:
    parameter = _PARAMETER.fullmatch(inner)
    if parameter is None or (scope.is_llama_swap and source == "${PORT}"):
        return scope.unknown(source)
    name, operator, other = parameter.groups()
    if name in ("@", "*"):
        return ""  # the script's own arguments, of which there are none
    value = scope.folders[0] if name == "PWD" else scope.get(name)
    if operator == ":?":
        scope.required.add(name)
    elif operator == ":+":
        return _default(other, scope) if value else ""
    elif operator and not value:
        value = _default(other, scope)
        if operator == ":=":
            scope.assign(name, value)
    if value is None and name.startswith(("LD_", "DYLD_")):
        return ""  # scripts append to library paths whether or not they are set
    return scope.unknown(source) if value is None else value


def _default(text: str, scope: Scope) -> str:
    parts, at = [], 0
    while at < len(text):
        part, end = read_word(text, at, scope, is_value=True)
        parts.append(part + text[end : end + 1])
        at = end + 1
    return as_text("".join(parts))


def statements(text: str, scope: Scope) -> Iterator[Statement]:
    """Yield the statements one at a time, so that each is expanded with what earlier ones set."""
    statement, assignments, at = Statement(), list[str](), 0
    while True:
        at, words = _past_gap(text, at), statement.words
        if redirection := _REDIRECTION.match(text, at):
            at = redirection.end()
            if not re.search(r"&[\d-]", redirection[0]):
                _, at = read_word(text, at, scope)
            statement.dropped.append(text[redirection.start() : at])
        elif operator := _OPERATOR.match(text, at):
            at = operator.end()
            if operator[0] == "&":
                statement.dropped.append("&")
            if assignments:
                words[:0] = ["env" if words else "declare", *assignments]
            if words:
                yield statement
            if not operator[0]:
                return
            is_continued = operator[0] == "\n" and not words
            statement = Statement(after=statement.after if is_continued else operator[0])
            assignments = []
        elif (name := _ASSIGNMENT.match(text, at)) and (not words or words[0] in _DECLARING):
            assignment, at = _assignment(text, name, scope)
            (words or assignments).append(assignment)
        else:
            word, at = _word(text, at, scope)
            if words or word not in ("then", "else"):
                words += as_words(word)


def _assignment(text: str, name: re.Match[str], scope: Scope) -> tuple[str, int]:
    before = (scope.get(name[1]) or "") if name[2] else ""
    if not name[3]:
        value, at = read_word(text, name.end(), scope, is_value=True)
        return f"{name[1]}={before}{as_text(value)}", at
    items, at = list[str](), name.end()
    while text[(at := _past_gap(text, at)) : at + 1] != ")":
        if at == len(text):
            raise unclosed(name[0])
        word, at = ("", at + 1) if text[at] == "\n" else _word(text, at, scope)
        items += as_words(word)
    return f"{name[1]}={BREAK.join(filter(None, [before, as_array(items)]))}", at + 1


def _word(text: str, start: int, scope: Scope) -> tuple[str, int]:
    word, end = read_word(text, start, scope)
    if end > start:
        return word, end
    # A bracket or a `<`: a subshell, a pattern that lacks its quotes, or a `<placeholder>`.
    source = text[start : start + 80].split()[0]
    return scope.unknown(source), start + len(source)


def _past_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at
