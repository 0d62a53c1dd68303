"""Parses a PowerShell line or script into statements, expanding its quotes and variables."""

import json
import os
import re
import sys
from collections.abc import Iterator

from tuner.command.shell.cmd import expand_variables, split_arguments
from tuner.command.shell.scope import BREAK, QUOTED, Scope, Statement, as_text, as_words, unclosed

# PowerShell takes typographic quotes for plain ones.
_ONE, _TWO = "'\u2018-\u201b", '"\u201c-\u201e'
_STRING = (
    rf"[{_ONE}](?P<plain>(?:[^{_ONE}]|[{_ONE}]{{2}})*+)[{_ONE}]"
    rf"|[{_TWO}](?P<expanding>(?:[^{_TWO}`]|`.|[{_TWO}]{{2}})*+)[{_TWO}]"
)
_GAP = re.compile(r"(?:[^\S\n]|`[^\S\n]*(?:\n|\Z)|<#.*?(?:#>|\Z))*(?:#[^\n]*)?", re.DOTALL)
_UNIT = re.compile(rf"{_STRING}|(?<=\s)#[^\n]*|`\S|\$\{{[^{{}}]*}}|.", re.DOTALL)
_INSIDE = (
    r"(?P<units>(?:\$\(\[char]0x[0-9a-fA-F]{4}\))+)|`u\{(?P<code>[0-9a-fA-F]{1,6})}"
    r"|`(?P<escaped>.)|\$\((?P<inner>[^()]*+)\)|\$\(.*"
    r"|\$\{(?P<braced>[^{}]*)}|\$(?P<name>(?:(?i:env|script|global):)?\w+)"
)
_IN_STRING = re.compile(rf"{_INSIDE}|(?P<doubled>[{_TWO}])[{_TWO}]", re.DOTALL)
_IN_WORD = re.compile(rf"{_INSIDE}|{_STRING}", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "e": "\x1b", "0": ""}
_GROUP = re.compile(r"[@$]?\((.*)\)", re.DOTALL)
_LITERAL = re.compile(rf"[{_ONE}{_TWO}$@(]|-?[\d.]+\Z")
_OPERATOR = re.compile(r"&&|\|\||[\n;|&{}]|\Z")
_REDIRECTION = re.compile(r"[\d*]?>&\d|[\d*]?>>?[^\S\n]*")
_ASSIGNMENT = re.compile(r"(?:\[[\w\[\]]{1,40}] *)?\$((?:\w+:)?\w+)[^\S\n]*(\+?)=")
_HEADING = re.compile(r"(param|if|elseif)\s*(?=\()|(else|try|catch|finally)\b", re.IGNORECASE)
_MISSING = re.compile(r"\(\s*(?:-not|!)\s*\(?\$env:(\w+)", re.IGNORECASE)
_ENVIRONMENT_ITEM = re.compile(r"env:[\\/]?(\w+)", re.IGNORECASE)
_CHANGING_FOLDER = ("cd", "chdir", "sl", "pushd", "set-location", "push-location")
# The script that spectune exports starts its server through .NET. These make that a plain call.
_EXPORTED = (
    (r"^\$start\.FileName =", "$program ="),
    (r"^\$start\.EnvironmentVariables\['(\w+)'] =", r"$env:\1 ="),
    (r"^\[void]\$start\.EnvironmentVariables\.Remove\('(\w+)'\)", r"$env:\1 = $null"),
    (r"^\$quoted = foreach \(\$word in \$words (?s:.*)", "& $program @words"),
)


def past_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def word_end(text: str, start: int, stops: str = ";|&{})") -> int:
    depth = 0
    for unit in _UNIT.finditer(text, start):
        if not depth and (unit[0].isspace() or unit[0] in stops or unit[0] == "`"):
            return unit.start()
        if re.fullmatch(f"[{_ONE}{_TWO}]", unit[0]):
            raise unclosed(text[unit.start() :])
        depth += {"(": 1, ")": -1}.get(unit[0], 0)
    if depth:
        raise unclosed(text[start:])
    return len(text)


def read_list(text: str, at: int) -> tuple[list[list[str]], int]:
    """The words of each item of `a, b c, d`, and where the list ends."""
    items: list[list[str]] = [[]]
    while True:
        at = past_gap(text, at)
        if text.startswith(",", at):
            items.append([])
        elif (end := word_end(text, at, ";|&{}),")) > at:
            items[-1].append(text[at:end])
            at = end - 1
        elif items[-1] or not text.startswith("\n", at):
            return list(filter(None, items)), at
        at += 1


def variable_name(written: str) -> str:
    """Drop `env:` from a name, or give a script's own variable a `$`, to tell the two apart."""
    drive, _, name = written.rpartition(":")
    return name if drive.lower() == "env" else f"${name}"


def expression(words: list[str], scope: Scope) -> str:
    source, command = " ".join(words), words[0].lower()
    if len(words) == 1 and _LITERAL.match(source):
        return _value(source, scope)
    if command == "join-path" and words[1:]:
        parts = [as_text(_value(word, scope)) for word in words[1:] if not word.startswith("-")]
        return QUOTED + os.sep.join(parts)
    if command == "split-path" and re.search(r"(?i)\$MyInvocation|\$PSCommandPath", source):
        return QUOTED + scope.script_folder(source)
    return scope.unknown(source)


def argument_words(word: str, scope: Scope) -> list[str]:
    return [_without_legacy_escapes(part) for part in as_words(_value(word, scope))]


def _value(word: str, scope: Scope) -> str:
    if group := _GROUP.fullmatch(word):
        inner, at, values = group[1], 0, list[str]()
        while at < len(inner):
            items, at = read_list(inner, at)
            if inner[at : at + 1] not in ("", "\n", ";"):
                return scope.unknown(word)
            values += [expression(item, scope) for item in items]
            at += 1
        return BREAK.join(values)
    if variable := re.fullmatch(r"[@$](\w+)", word):
        return _variable(variable[1], word, scope)
    if re.match(r"\(|@[({]|\$[\w:]+[.\[]", word):  # a property, an index or a table
        return scope.unknown(word)
    return QUOTED + _IN_WORD.sub(lambda piece: _piece(piece, scope), word)


def _piece(piece: re.Match[str], scope: Scope) -> str:
    kind = piece.lastgroup
    text = piece[kind] if kind else ""
    if kind == "plain":
        return re.sub(f"([{_ONE}])[{_ONE}]", r"\1", text)
    if kind == "expanding":
        return _IN_STRING.sub(lambda inner: _piece(inner, scope), text)
    if kind == "units" and "0x0000" not in text:
        return bytes.fromhex("".join(re.findall(r"0x(\w+)", text))).decode("utf-16-be", "replace")
    if kind == "code" and 0 < int(text, 16) <= sys.maxunicode:
        return chr(int(text, 16))
    if kind in ("escaped", "doubled"):
        return _ESCAPES.get(text, text)
    if kind in ("name", "braced") or re.fullmatch(r"\$[\w:]+", text):
        return as_text(_variable(text.removeprefix("$"), piece[0], scope))
    return scope.unknown(piece[0])


def _variable(written: str, source: str, scope: Scope) -> str:
    name = variable_name(written)
    if (value := scope.get(name)) is not None:
        return value
    if name.lower() == "$psscriptroot":
        return scope.script_folder(source)
    automatic = {"$null": "", "$args": "", "$pwd": scope.folders[0]}
    automatic["$home"] = os.path.expanduser("~")
    return automatic[name.lower()] if name.lower() in automatic else scope.unknown(source)


def _without_legacy_escapes(word: str) -> str:
    """Turn `\\"` back into `"` in a JSON argument.

    Before 7.3, PowerShell passed on such an argument's quotes only if they were escaped so.
    """
    if not re.match(r'\{\s*\\"', word):
        return word
    plain = word.replace('\\"', '"')
    try:
        json.loads(plain)
    except ValueError:
        return word
    return plain


def statements(text: str, scope: Scope) -> Iterator[Statement]:
    if "\n$start.FileName =" in text:
        for pattern, plain in _EXPORTED:
            text = re.sub(pattern, plain, text, flags=re.MULTILINE)
    statement, at = Statement(), 0
    while True:
        at, words = past_gap(text, at), statement.words
        if redirection := _REDIRECTION.match(text, at):
            at = redirection.end() if "&" in redirection[0] else word_end(text, redirection.end())
            statement.dropped.append(text[redirection.start() : at])
        elif operator := _OPERATOR.match(text, at):
            at = operator.end()
            if words:
                statement.dropped += ["&"] if operator[0] == "&" else []
                statement.words = _in_posix_terms(words)
                yield statement
            if not operator[0]:
                return
            if operator[0] in "{}":
                yield Statement([operator[0]])
            statement = Statement(after=operator[0])
        elif not words and (assignment := _ASSIGNMENT.match(text, at)):
            statement.words, at = _assignment(text, assignment, scope)
        elif not words and (heading := _HEADING.match(text, at)):
            at = word_end(text, heading.end()) if heading[1] else heading.end()
            yield from _heading(heading[0], text[heading.end() : at], scope)
        elif text.startswith("--%", at):  # the rest of the line is cmd's
            line = text[at:].partition("\n")[0]
            words += split_arguments(expand_variables(line[3:], scope))
            at += len(line)
        else:
            start, at = at, max(word_end(text, at), at + 1)
            if words or text[start:at].lower() != "[cmdletbinding()]":
                words += argument_words(text[start:at], scope)


def _assignment(text: str, assignment: re.Match[str], scope: Scope) -> tuple[list[str], int]:
    items, at = read_list(text, assignment.end())
    name = variable_name(assignment[1])
    value = BREAK.join(expression(item, scope) for item in items)
    if name.startswith("$"):
        if assignment[2]:
            is_array = bool(items) and (len(items) > 1 or items[0][0].startswith("@("))
            before = scope.get(name) or ""
            value = before + (BREAK if is_array or BREAK in before else "") + value
        return ["declare", f"{name}={value}"], at
    value = as_text((scope.get(name) or "") + value if assignment[2] else value)
    return ["export", f"{name}={value}"] if value else ["unset", name], at


def _heading(keyword: str, brackets: str, scope: Scope) -> Iterator[Statement]:
    """Handle the brackets after `param`, `if` or `elseif`.

    A script's parameters take their defaults, and a condition matters only if it tests that an
    environment variable, such as the API key, is missing.
    """
    if keyword.lower().startswith("param"):
        for parameter in _ASSIGNMENT.finditer(brackets):
            items, _ = read_list(brackets, parameter.end())
            value = expression(items[0], scope) if items else ""
            yield Statement(["declare", f"{variable_name(parameter[1])}={value}"])
    elif missing := _MISSING.match(brackets):
        scope.required.add(missing[1])


def _in_posix_terms(words: list[str]) -> list[str]:
    name = words[0].lower()
    if name in _CHANGING_FOLDER:
        return ["cd", *(word for word in words[1:] if not word.startswith("-"))]
    if name == "remove-item":
        items = (_ENVIRONMENT_ITEM.fullmatch(word.rstrip(",")) for word in words)
        if names := [item[1] for item in items if item]:
            return ["unset", *names]
    return words
