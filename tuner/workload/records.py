"""Reads JSON Lines into normalised records."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from tuner.core.errors import InputError
from tuner.core.files import first_problem, read_text

_EXAMPLE = 'Write one object per line, such as {"prompt": "Explain mmap."}'
_LENGTH_KEYS = ("max_tokens", "max_completion_tokens", "n_predict")
# These label a record or pick a transport, so they are no part of the request.
_UNSENT_KEYS = {"id", "model", "stream", "stream_options", "id_slot"}
_INFILL_KEYS = {"input_prefix", "input_suffix", "suffix"}


class _Lenient(BaseModel):
    """Takes keys in any case, reads null as absent, and keeps the keys that it does not know."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("should be a JSON object")
        return {key.strip().lower(): value for key, value in data.items() if value is not None}


class Message(_Lenient):
    role: str
    content: Any = ""

    @field_validator("role")
    @classmethod
    def _lower(cls, role: str) -> str:
        return role.strip().lower()

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise ValueError("has no `content`")
        if not isinstance(self.content, str | list):
            raise ValueError("`content` should be a string or a list of parts")
        return self


class Record(_Lenient):
    """One line of a workload. Unknown keys are sampling settings, and go to the server."""

    messages: list[Message] | None = None
    prompt: str | None = None
    system: str | None = None
    raw: bool = False
    category: str | None = Field(None, coerce_numbers_to_str=True)
    max_tokens: int | None = Field(None, validation_alias=AliasChoices(*_LENGTH_KEYS))
    temperature: float | None = None
    top_p: float | None = None
    min_p: float | None = None
    top_k: int | None = None
    seed: int | None = None

    @field_validator("max_tokens")
    @classmethod
    def _unlimited_is_unset(cls, tokens: int) -> int | None:
        if tokens == 0:
            raise ValueError("should be at least 1")
        return tokens if tokens > 0 else None

    @model_validator(mode="after")
    def _normalise(self) -> Self:
        extra = self.model_extra if self.model_extra is not None else {}
        if infill := _INFILL_KEYS & extra.keys():
            raise ValueError(f"`{min(infill)}` marks an infill request, which is not supported")
        for key in (*_UNSENT_KEYS, *_LENGTH_KEYS):
            extra.pop(key, None)
        if self.messages is not None and self.prompt is not None:
            raise ValueError("it has both `prompt` and `messages`, and should have one")
        while self.messages and self.messages[-1].role == "assistant":
            self.messages.pop()  # a logged answer; the model is to write it again
        return self

    @property
    def is_blank(self) -> bool:
        if self.messages is None:
            return not (self.prompt or "").strip()
        contents = (message.content for message in self.messages)
        return not any(part.strip() if isinstance(part, str) else part for part in contents)


def read_records(path: Path) -> dict[int, Record]:
    """Every record of the file, by line number."""
    text = read_text(path, "workload")
    if text.lstrip().startswith("["):
        raise InputError(f"The workload {path} is a JSON array, not JSON Lines. {_EXAMPLE}")
    lines = text.split("\n")
    records = {
        number: _parse(line, f"{path} line {number}")
        for number, line in enumerate(lines, 1)
        if line.strip()
    }
    if not records:
        raise InputError(f"The workload {path} is empty. {_EXAMPLE}")
    return records


def _parse(line: str, place: str) -> Record:
    try:
        data = json.loads(line)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place} is not JSON ({error.msg}: column {error.colno}). {_EXAMPLE}"
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{place} cannot be read as JSON ({error}). {_EXAMPLE}") from error
    if not isinstance(data, dict):
        raise InputError(f"{place} is not a JSON object. {_EXAMPLE}")
    try:
        record = Record.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{place}: {first_problem(error)}. Fix or remove that line.") from error
    if record.is_blank:
        raise InputError(f"{place} has no prompt. Add `prompt` or `messages`, with some text.")
    return record
