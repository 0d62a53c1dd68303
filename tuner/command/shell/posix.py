"""The statements of an sh or bash text."""

import re
from collections.abc import Iterator

from tuner.command.shell.expansion import read_word
from tuner.command.shell.scope import BREAK, Scope, Statement, as_array, as_text, as_words, unclosed

# Spaces and comments, with continuations, which a web page may have joined to the next flag.
_GAP = re.compile(r"(?:[^\S\n]|\\[^\S\n]*(?:\n|\Z)|\\ +(?=-)|`#[^`\n]*`)*(?:#[^\n]*)?")
_REDIRECTION = re.compile(r"\d?>&[\d-]|(?:\d?>[>&|]?|&>>?|<(?=\s*/dev/null))[^\S\n]*")
_OPERATOR = re.compile(r"&&|\|\||\|&?|[\n;&]|\Z")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(\(?)", re.ASCII)
_DECLARING = ("export", "declare", "readonly", "local")


def statements(text: str, scope: Scope) -> Iterator[Statement]:
    """Lazy, so that each statement is expanded with what the earlier ones set."""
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
