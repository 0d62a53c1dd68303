"""Splits JSON Lines, arrays and objects in a row into records, holding one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from tuner.core.errors import InputError
from tuner.core.units import MIB
from tuner.workload import limits
from tuner.workload.events import Log, Sized, gather
from tuner.workload.fields import Entry, Fields, Malformed, decode_from, refusal, tidy_key

EXAMPLE = 'Write one object per line, such as {"prompt": "Explain mmap."}'
_GAP = re.compile(r"[\s,\ufeff]*")  # files that were joined keep their byte-order marks
_NO_OBJECT = object()
_LEAST_READ, _MOST_READ = 1 << 16, 4 * MIB
_LONGEST_TOKEN = 12  # an error this near the buffer's end may only mean that more must be read


def read_json(text: TextIO, name: str) -> Iterator[Entry]:
    scanner, is_log = _Scanner(text), False
    try:
        for entry in gather(_join_sessions(scanner)):
            if entry.value is _NO_OBJECT:
                raise Malformed("it is not a JSON object")
            is_log |= isinstance(entry.value, Log)
            yield entry
        if scanner.cut and not is_log:  # an agent may be writing its last line
            raise scanner.cut
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name} {scanner.place} is not JSON ({scanner.describe(error)}). {EXAMPLE}"
        ) from error
    except (limits.OverLimit, Malformed) as error:
        raise refusal(f"{name} {scanner.place}", error) from error


def _join_sessions(scanner: "_Scanner") -> Iterator[Sized]:
    """Yield the file's values, joining each chat of llama.cpp's web UI into one record.

    The web UI writes a chat as a `session` line, and then a line for each message.
    """
    session, tally = None, limits.Tally()
    for entry in _values(scanner):
        kind = _type_of(entry.value)
        if session and kind == "message":
            session.value["messages"].append(Fields(entry.value).get("message"))
            tally.add(scanner.source)
            continue
        if session:
            yield session, 0
        session = None
        if kind == "session" and {"curr_node", "harness"} & set(map(tidy_key, entry.value)):
            session = Entry(entry.place, {"conv": entry.value, "messages": []})
            tally = limits.Tally()
        else:
            yield entry, len(scanner.source)
    if session:
        yield session, 0


def _type_of(value: Any) -> Any:
    if not isinstance(value, dict):
        return None
    return value.get("type") or value.get("Type") or value.get("TYPE")


def _values(scanner: "_Scanner") -> Iterator[Entry]:
    while first := scanner.peek():
        if first == "[":
            yield from _array(scanner)
            continue
        try:
            entry = scanner.entry()
        except json.JSONDecodeError as error:
            if not scanner.is_on_the_last_line:
                raise
            scanner.cut = error
            return
        yield entry if isinstance(entry.value, dict) else Entry(entry.place, _NO_OBJECT)


def _array(scanner: "_Scanner") -> Iterator[Entry]:
    """Yield an array's items as records, or the whole array as one chat if they are messages."""
    scanner.step()
    chat, is_first, tally = None, True, limits.Tally()
    while scanner.peek() != "]":
        entry = scanner.entry()
        if is_first and isinstance(entry.value, dict) and _is_message(Fields(entry.value)):
            chat = Entry(entry.place, [])
        is_first = False
        if chat:
            if not isinstance(entry.value, dict):
                raise Malformed("it is not a message, as the items before it are")
            chat.value.append(entry.value)
            tally.add(scanner.source)
        else:
            yield entry
    scanner.step()
    if chat:
        yield chat


def _is_message(fields: Fields) -> bool:
    return "role" in fields and "content" in fields


class _Scanner:
    def __init__(self, text: TextIO) -> None:
        self.place = "line 1"
        self.source = ""  # the text of the latest value
        self.cut: json.JSONDecodeError | None = None  # why the last line could not be read
        self._text = text
        self._buffer, self._at = "", 0
        self._line, self._first_column = 1, 0
        self._last_line, self._on_that_line = 0, 0

    def peek(self) -> str:
        """The next character after any spaces and commas, or "" at the end of the file."""
        while True:
            if gap := _GAP.match(self._buffer, self._at):
                self._advance(gap.end())
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    @property
    def is_on_the_last_line(self) -> bool:
        return "\n" not in self._buffer[self._at :].rstrip() and not self._text.read(1)

    def step(self) -> None:
        self._at += 1

    def entry(self) -> Entry:
        self._on_that_line = self._on_that_line + 1 if self._line == self._last_line else 1
        self._last_line = self._line
        later = f", record {self._on_that_line}" if self._on_that_line > 1 else ""
        self.place = f"line {self._line}{later}"
        value, end = self._decode()
        self.source = self._buffer[self._at : end]
        limits.check_size(self.source)
        if self.source.count("[") + self.source.count("{") > limits.MOST_DEPTH:
            limits.check_depth(value)
        self._advance(end)
        return Entry(self.place, value)

    def describe(self, error: json.JSONDecodeError) -> str:
        if not self._buffer[error.pos :].strip():
            return "the file ends before it does"
        line = self._line + self._buffer.count("\n", self._at, error.pos)
        column = error.colno + (self._first_column if error.lineno == 1 else 0)
        return f"{error.msg.removesuffix(' at')} at line {line}, column {column}"

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                return decode_from(self._buffer, self._at)
            except json.JSONDecodeError as error:
                is_near_end = len(self._buffer) - error.pos <= _LONGEST_TOKEN
                if not (is_near_end or error.msg.startswith("Unterminated")):
                    raise
                limits.check_size(self._buffer[self._at :])
                if not self._read_more():
                    raise
            except RecursionError as error:
                raise limits.OverLimit(limits.TOO_DEEP) from error
            except Malformed:
                raise
            except ValueError as error:
                raise Malformed("it holds a number that is too long") from error

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if not (more := self._text.read(min(max(held, _LEAST_READ), _MOST_READ))):
            return False
        newline = self._buffer.rfind("\n", 0, self._at)
        self._first_column = self._at - newline - 1 + (self._first_column if newline < 0 else 0)
        self._buffer, self._at = self._buffer[self._at :] + more, 0
        return True
