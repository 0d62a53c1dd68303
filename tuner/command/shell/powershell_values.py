"""PowerShell's words and simple values: strings, variables, arrays and joined paths."""

import json
import os
import re
import sys

from tuner.command.shell.scope import BREAK, QUOTED, Scope, as_text, as_words, unclosed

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
    """A script's own variables keep their `$`, to tell them from the environment's."""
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
    """Before 7.3, PowerShell passed on a JSON argument's quotes only if written as `\\"`."""
    if not re.match(r'\{\s*\\"', word):
        return word
    plain = word.replace('\\"', '"')
    try:
        json.loads(plain)
    except ValueError:
        return word
    return plain
