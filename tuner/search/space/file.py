"""Reads a search space from TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from tuner.core.errors import InputError
from tuner.core.files import first_problem, read_text
from tuner.core.settings import DRAFTING, RUNTIME, SETTINGS, Setting
from tuner.core.units import parse_budget
from tuner.search.budget import AUTO_SEARCH_LAUNCHES


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Range(_Strict):
    """Evenly spaced values, from `low` up to `high`."""

    low: float
    high: float
    step: float | None = Field(None, ge=0.001)


class _Setting(_Strict):
    """What the file says for one setting: a range, a list, or a single value."""

    range: Range | None = None
    values: Annotated[list[float], Field(min_length=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _by_shape(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {"range": data}
        return {"values": data if isinstance(data, list) else [data]}

    def expand(self, name: str) -> list[float]:
        (least, most), is_whole = SETTINGS[name].bounds, SETTINGS[name].kind is int
        written = [self.range.low, self.range.high] if self.range else self.values or []
        if not all(least <= value <= most for value in written):
            raise ValueError(f"`{name}` should be between {least} and {most}")
        values = written
        if self.range:
            low, high = written
            if low > high:
                raise ValueError(f"`{name}` has its low above its high")
            step = self.range.step or (1 if is_whole else 0.05)
            values = [round(low + i * step, 6) for i in range(int((high - low) / step + 1e-9) + 1)]
        if is_whole and any(value % 1 for value in values):
            raise ValueError(f"`{name}` takes whole numbers")
        return sorted({int(value) if is_whole else value for value in values})


def _list_for(setting: Setting) -> Any:
    """Returns the type of a setting's list of values, for validation.

    A setting whose default is the number of cores also takes "cores", which means a few values
    around that number.
    """
    low, high = setting.bounds
    others: dict[type, Any] = {str: Literal[setting.choices or ("",)], bool: bool}
    value: Any = others.get(setting.kind, Annotated[setting.kind, Field(ge=low, le=high)])
    return list[value] if setting.default is not None else list[value] | Literal["cores"]


_drafting: dict[str, Any] = {each.name: (_Setting | None, None) for each in DRAFTING}
_runtime: dict[str, Any] = {each.name: (_list_for(each), []) for each in RUNTIME}
_Drafting: Any = create_model("Drafting", __base__=_Strict, **_drafting)
_Runtime: Any = create_model("Runtime", __base__=_Strict, **_runtime)


class DrafterSpace(_Drafting):  # type: ignore[misc]
    start: list[dict[str, float]] = Field([])

    @property
    def values(self) -> dict[str, list[float]]:
        """Each searched setting's values, in rising order."""
        written = {each.name: getattr(self, each.name) for each in DRAFTING}
        return {name: setting.expand(name) for name, setting in written.items() if setting}

    @model_validator(mode="after")
    def _starts_lie_in_the_space(self) -> Self:
        values = self.values
        for start in self.start:
            for name, value in start.items():
                if value not in values.get(name, ()):
                    raise ValueError(f"`start` has {name} = {value:g}, which `{name}` leaves out")
        return self


class SpaceFile(_Strict):
    extends: str | None = None  # a shipped space, whose drafters come after this file's
    budget: str = "auto"  # what --budget auto stands for
    launches: PositiveInt = AUTO_SEARCH_LAUNCHES
    quants: bool = True
    stacks: bool = True
    drafters: dict[str, DrafterSpace] = {}
    runtime: _Runtime = _Runtime()  # the values to try beside the user's own
    _named: frozenset[str] = PrivateAttr(frozenset())

    @property
    def named(self) -> frozenset[str]:
        """The settings and drafters that a user's own file names."""
        return self._named

    @model_validator(mode="after")
    def _searches_something(self) -> Self:
        if not self.model_fields_set & {"extends", "drafters", "runtime", "quants"}:
            raise ValueError("it has no `drafters` table, and nothing else to search")
        return self

    @field_validator("extends")
    @classmethod
    def _is_shipped(cls, name: str) -> str:
        if name not in _shipped():
            raise ValueError(f"should be one of {', '.join(sorted(_shipped()))}")
        return name

    @field_validator("budget")
    @classmethod
    def _is_a_budget(cls, budget: str) -> str:
        try:
            parse_budget(budget)
        except InputError as error:
            raise ValueError("should be a length of time, such as 90s or 10m") from error
        return budget


def load_space(source: str | Path | None) -> SpaceFile:
    """A user's file, or a shipped space by name; the default one for None."""
    shipped = _shipped()
    path = shipped["default"] if source is None else Path(source).expanduser()
    if not path.is_file() and str(source) in shipped:
        path = shipped[str(source)]
    if not path.exists():
        raise InputError(
            f"The search space {source} does not exist. "
            f"Give a TOML file, or one of: {', '.join(sorted(shipped))}."
        )
    advice = f"Correct it; {shipped['default']} shows the format."
    try:
        file = SpaceFile.model_validate(
            _lowered(tomllib.loads(read_text(path, "search space")), path)
        )
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The search space {path} is not TOML: {error}. {advice}") from error
    except ValidationError as error:
        raise InputError(f"The search space {path}: {first_problem(error)}. {advice}") from error
    named = frozenset([*file.runtime.model_fields_set, *file.drafters])
    file = _extended(file, load_space(shipped[file.extends])) if file.extends else file
    file._named = frozenset() if path in shipped.values() else named
    return file


def _extended(file: SpaceFile, base: SpaceFile) -> SpaceFile:
    own = {name: getattr(file, name) for name in file.model_fields_set}
    inherited = {name: each for name, each in base.drafters.items() if name not in file.drafters}
    lists = {name: getattr(file.runtime, name) for name in file.runtime.model_fields_set}
    merged = {
        "drafters": file.drafters | inherited,
        "runtime": base.runtime.model_copy(update=lists),
    }
    return base.model_copy(update=own | merged)


def _lowered(value: Any, path: Path) -> Any:
    """Returns the parsed TOML with every key in lower case."""
    if isinstance(value, list):
        return [_lowered(item, path) for item in value]
    if not isinstance(value, dict):
        return value
    keys = [key.lower() for key in value]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"The search space {path} has `{twice[0]}` twice. Remove one.")
    return {key.lower(): _lowered(item, path) for key, item in value.items()}


def _shipped() -> dict[str, Path]:
    """Returns the search spaces that come with spectune, by name.

    They are inside the package once it is installed from a wheel, and beside it in a checkout.
    """
    package = Path(__file__).parents[2]
    inside = package / "search_spaces"
    folder = inside if inside.is_dir() else package.parent / "search_spaces"
    return {path.stem: path for path in folder.glob("*.toml")}
