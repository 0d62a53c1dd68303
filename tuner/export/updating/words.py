"""Edits a command where it is written, word by word, so that its layout and comments stay.

A *piece* is one word as it is written in the file. If it holds a macro or a variable, it may stand
for several words of the command.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import PureWindowsPath

from tuner.command.shell.containers import SERVER_TOOL
from tuner.command.typed import program_name
from tuner.core.command import Command
from tuner.core.errors import InputError
from tuner.export.updating.changes import Flags, Update
from tuner.llama.container import image_index
from tuner.llama.flags import Group, adds_up, split_argv, words_of

Span = tuple[int, int]

_WORD = re.compile(r"""#.*|((?:"(?:\\.|[^"\\])*"|'[^']*'|\$\{[^}]*}|\\ |\S)+)""")
_MOST_MACROS = 64


@dataclass(frozen=True)
class Dialect:
    """How llama-swap or Compose expands and quotes the command in its file."""

    expand: Callable[[str], str]  # writes out macros or variables
    expand_once: Callable[[str], str]  # does the same, but leaves nested macros
    quote: Callable[[Sequence[str]], str]
    has_program: bool = True  # False where the command holds only what follows an image

    def split(self, text: str) -> list[str]:
        words = (self.expand(text)[start:end] for start, end in spans_in(self.expand(text)))
        return [_unquoted(word) for word in words]


def _unquoted(word: str) -> str:
    if re.match(r"""["']?([A-Za-z]:|\.+)\\""", word):  # a Windows path, whose backslashes stay
        return word.strip("\"'")
    try:
        return "".join(shlex.split(word))
    except ValueError:
        return word


def spans_in(text: str) -> list[Span]:
    """The start and end of each word in `text`, skipping comments and continuing backslashes."""
    return [word.span() for word in _WORD.finditer(text) if word[1] not in (None, "\\")]


def groups_in(words: list[str], dialect: Dialect, like: Command) -> tuple[int, list[Group]]:
    """Return the index in `words` at which llama-server's flags start, and those flags."""
    named = (n for n, word in enumerate(words) if program_name(word).startswith("llama"))
    start = (image_index(words) or next(named, 0)) + 1 if dialect.has_program else 0
    is_in_an_image = not dialect.has_program or image_index(words)
    start += bool(is_in_an_image and "".join(words[start : start + 1]) in SERVER_TOOL)
    program, groups = split_argv(replace(like, argv=["", *words[start:]], server_index=0))
    return start + len(program) - 1, groups


def edit_text(text: str, dialect: Dialect, update: Update) -> str:
    """Apply `update` to the text of a command.

    A macro is written out only if it holds the program or a flag that must change, and appending a
    flag cannot do that.
    """
    for _ in range(_MOST_MACROS):
        spans = spans_in(text)
        plan = plan_edits([dialect.split(text[a:b]) for a, b in spans], dialect, update)
        if not isinstance(plan, int):
            break
        start, end = spans[plan]
        inner = dialect.expand_once(text[start:end])
        text = text[:start] + " ".join(inner[a:b] for a, b in spans_in(inner)) + text[end:]
    else:
        raise InputError("A flag that must change is part of a longer word. Put spaces around it.")
    gap, end = " ", spans[-1][1] if spans else len(text)
    if spans and "\n" in text[spans[0][0] : end]:
        line = text[text.rfind("\n", 0, end) + 1 :]
        gap = " \\" * bool(re.search(r"\\\r?\n", text)) + ("\r\n" if "\r\n" in text else "\n")
        gap += line[: len(line) - len(line.lstrip())]
    if "\n" in gap and (remark := re.match(r"[ \t]+#[^\r\n]*", text[end:])):
        end += remark.end()
    added = "".join(gap + dialect.quote(each.words) for each in plan.added)
    text = text[:end] + (added if spans else added.lstrip()) + text[end:]
    for index, word in sorted(plan.replaced.items(), reverse=True):
        start, end = spans[index]
        if word is None:
            text = without_span(text, start, end)
        else:
            text = text[:start] + _respelled(text[start:end], word, dialect) + text[end:]
    return text


@dataclass(frozen=True)
class Edits:
    replaced: dict[int, str | None]  # by the piece's index: its new word, or None to remove it
    added: list[Group]


def plan_edits(pieces: Sequence[list[str]], dialect: Dialect, update: Update) -> Edits | int:
    """Plan the edits to a command, given the words that each of its pieces expands to.

    If a piece's macro must be written out first, return that piece's index instead.
    """
    words = [word for piece in pieces for word in piece]
    owners = [index for index, piece in enumerate(pieces) for _ in piece]
    start, groups = groups_in(words, dialect, update.after)
    edits = Edits({}, [])
    old, new = (each.argv[each.server_index] for each in (update.before, update.after))
    if old != new and dialect.has_program:
        at = image_index(words) or max(start - 1 - (words[start - 1] == "serve"), 0)
        if words[at] != new and pieces[owners[at]][1:]:
            return owners[at]
        edits.replaced.update({owners[at]: new} if words[at] != new else {})
    ends = [start + len(words_of(groups[:count])) for count in range(len(groups) + 1)]
    placed = [(group, owners[a:b]) for group, (a, b) in zip(groups, pairwise(ends), strict=True)]
    changes: Flags = update.changes(groups)
    for name, wanted in changes.items():
        own = [(group, indexes) for group, indexes in placed if group.name == name]
        shared = [index for _, indexes in own for index in indexes if pieces[index][1:]]
        if shared and (adds_up(name) or not wanted):
            return shared[0]
        own = [(group, indexes) for group, indexes in own if not set(indexes) & set(shared)]
        fits = own and len(wanted) == 1 and len(own[-1][0].words) == len(wanted[0].words)
        if fits and own[-1][1][0] > max(shared, default=-1):
            edits.replaced.update(zip(own.pop()[1][1:], wanted[0].values, strict=True))
        else:
            edits.added.extend(wanted)
        edits.replaced.update(dict.fromkeys(index for _, indexes in own for index in indexes))
    return edits


def _respelled(written: str, word: str, dialect: Dialect) -> str:
    """Return the text that replaces `written` with `word`.

    If both are files in the same folder, only the name changes, so the folder keeps its spelling.
    """
    old, new = PureWindowsPath("".join(dialect.split(written))), PureWindowsPath(word)
    is_plain = dialect.quote([new.name]) == new.name and old.name in written
    if is_plain and old.root and old.parent == new.parent:
        return new.name.join(written.rsplit(old.name, 1))
    return dialect.quote([word])


def without_span(text: str, start: int, end: int) -> str:
    """Remove `text[start:end]`, any list dash before it, and its line if that is left empty."""
    line_start = text.rfind("\n", 0, start) + 1
    before, (after, newline, rest) = text[line_start:start], text[end:].partition("\n")
    if before.strip() not in ("", "-"):
        return text[:line_start] + before.rstrip() + text[end:]
    if after.strip() in ("", "\\") and (newline or line_start):
        return text[:line_start] + rest if newline else text[:line_start].rstrip("\r\n")
    return (
        text[:line_start] + before[: len(before) - len(before.lstrip())] + text[end:].lstrip(" \t")
    )
