"""The statements of a PowerShell line or script."""

import re
from collections.abc import Iterator

from tuner.command.shell.cmd import expand_variables, split_arguments
from tuner.command.shell.powershell_values import (
    argument_words,
    expression,
    past_gap,
    read_list,
    variable_name,
    word_end,
)
from tuner.command.shell.scope import BREAK, Scope, Statement, as_text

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
    """A script's parameters take their defaults. A condition matters only if it demands a key."""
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
