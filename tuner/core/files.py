"""Reads the text files that users write, and words what is wrong with them."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TextIO

import charset_normalizer
from pydantic import ValidationError

from tuner.core.errors import InputError
from tuner.core.units import MIB, size

_MOST_BYTES = 64 * MIB
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


class NotText(InputError):
    """A file's bytes are not in any Unicode encoding."""


def absolute_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def read_text(path: Path, what: str) -> str:
    """The file's text with plain newlines. `what` names the file in errors: "profile"."""
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path."
        ) from error
    if len(data) > _MOST_BYTES:
        raise InputError(
            f"The {what} {path} is over the limit of {size(_MOST_BYTES)}. Check the path."
        )
    with as_text(io.BytesIO(data), f"The {what} {path}") as text:
        return text.read()


def decode(data: bytes, name: str) -> str:
    """Decodes text that may not be Unicode, such as what a spreadsheet saves on Windows."""
    found = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS).best()
    if found is None:
        raise NotText(f"{name} is not Unicode or Western European text. Save it as plain UTF-8.")
    return str(found).removeprefix("\ufeff")


@contextmanager
def as_text(file: IO[bytes], name: str, errors: str = "strict") -> Iterator[TextIO]:
    """A seekable file as text with plain newlines, from its start. The file is left open."""
    file.seek(0)
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    text = io.TextIOWrapper(file, encoding, errors)
    try:
        yield text
    except UnicodeDecodeError as error:
        line = _line_at(file, file.tell() - len(error.object) + error.start)
        raise NotText(
            f"{name} is not Unicode text (line {line}). Save it as plain UTF-8."
        ) from error
    finally:
        with suppress(ValueError):  # a reader that stopped early may have closed the file
            text.detach()


def _line_at(file: IO[bytes], offset: int) -> int:
    file.seek(0)
    sizes = (min(MIB, offset - start) for start in range(0, offset, MIB))
    return 1 + sum(file.read(each).count(b"\n") for each in sizes)


def first_problem(error: ValidationError) -> str:
    """The first field that failed validation, and why."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:]
    place = ".".join(str(part) for part in problem["loc"])
    return f"`{place}`: {message}" if place else message
