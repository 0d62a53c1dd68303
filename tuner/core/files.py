"""Reads the text files that users write, and words what is wrong with them."""

import json
from pathlib import Path

from pydantic import ValidationError

from tuner.core.errors import InputError


def read_text(path: Path, what: str) -> str:
    """The file's text with plain newlines. `what` names the file in errors: "workload"."""
    try:
        with path.open("rb") as file:
            data = file.read()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(
            f"Cannot read the {what} {path}: {error.strerror}. Check the path."
        ) from error
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"The {what} {path} is not Unicode text (line {line}). Save it as plain UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def first_problem(error: ValidationError) -> str:
    """The first field that failed validation, and why."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:]
    place = ".".join(str(part) for part in problem["loc"])
    return f"`{place}`: {message}" if place else message
