"""Reads CSV, as scripts and spreadsheets write it."""

import csv
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from tuner.core.units import count
from tuner.workload import limits
from tuner.workload.fields import Entry, Malformed, Unusable, refusal, tidy_key
from tuner.workload.shapes import COLUMNS, PROMPT_COLUMNS

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # in a single column, a comma is part of the prompt
_MOST_TITLE_LINES = 20
_MOST_LINES = 4 * limits.MOST_RECORDS  # blank rows are no records, but they take time too
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_FRACTIONS = ("temperature", "top_p", "min_p")
_SIDES = ("input_prefix", "input_suffix", "suffix")


class Heading(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


def find_heading(start: str) -> Heading | None:
    """The first line of `start` that names a prompt column."""
    for number, line in enumerate(start.split("\n")[:_MOST_TITLE_LINES], 1):
        rows = {each: next(csv.reader([line], delimiter=each), []) for each in _DELIMITERS}
        for delimiter, cells in sorted(rows.items(), key=lambda row: -len(row[1])):
            columns = [tidy_key(cell.strip().strip('"')) for cell in cells]
            if not set(columns).isdisjoint(PROMPT_COLUMNS):
                return Heading(number, delimiter if len(cells) > 1 else _NO_DELIMITER, columns)
    return None


def read_table(text: TextIO, name: str, heading: Heading) -> Iterator[Entry]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.MOST_RECORD_CHARACTERS))
    for line in range(1, heading.line):
        if _looks_like_a_row(text.readline(), line, heading):
            yield Entry(f"line {line}", Unusable("it is above the heading"))
    line, tally = heading.line, limits.Tally()

    def lines() -> Iterator[str]:
        while each := text.readline(limits.MOST_RECORD_CHARACTERS + 1):
            tally.add(each)
            yield each

    rows = csv.reader(lines(), delimiter=heading.delimiter, strict=True, skipinitialspace=True)
    try:
        limits.check_length(len(text.readline(limits.MOST_RECORD_CHARACTERS + 1)))  # the heading
        if twice := [each for each in COLUMNS if heading.columns.count(each) > 1]:
            raise Malformed(f"two columns are named `{twice[0]}`")
        line += 1
        for cells in rows:
            if any(map(str.strip, cells)):
                yield Entry(f"line {line}", _row(cells, heading))
            line, tally = heading.line + rows.line_num + 1, limits.Tally()
            if line > _MOST_LINES:
                raise limits.OverLimit(f"is past the limit of {_MOST_LINES:,} lines for a table")
    except csv.Error as error:
        unpaired = Malformed(f"its quotes do not pair up ({error})")
        raise refusal(f"{name} line {line}", unpaired) from error
    except (limits.OverLimit, Malformed) as error:
        raise refusal(f"{name} line {line}", error) from error


def _looks_like_a_row(text: str, line: int, heading: Heading) -> bool:
    """Whether a line above the heading is a row of data, rather than a title.

    Sorting a table can move its heading down, and a title does not fill every column.
    """
    filled = sum(bool(cell.strip()) for cell in text.split(heading.delimiter))
    named = sum(map(bool, heading.columns))
    return filled >= named and (named > 1 or line > 1)


def _row(cells: list[str], heading: Heading) -> dict[str, Any] | Unusable:
    named = max(index for index, column in enumerate(heading.columns) if column) + 1
    if len(cells) < named or any(map(str.strip, cells[len(heading.columns) :])):
        raise Malformed(
            f"it has {count(len(cells), 'cell')} where the heading has {len(heading.columns)}; "
            f"a cell that holds {heading.delimiter!r} or a line break needs double quotes"
        )
    pairs = list(zip(heading.columns, cells, strict=False))
    if all(column == tidy_key(cell.lstrip("\ufeff")) for column, cell in pairs):
        return Unusable("it repeats the heading")
    row = {
        column: cell if column in _SIDES or "\n" in cell else cell.strip()  # code keeps its indent
        for column, cell in pairs
        if column in COLUMNS and cell.strip()
    }
    if row.keys().isdisjoint(PROMPT_COLUMNS):
        return Unusable("it has no prompt")
    for column in _FRACTIONS:
        if _DECIMAL_COMMA.fullmatch(row.get(column, "")):
            row[column] = row[column].replace(",", ".")
    return row
