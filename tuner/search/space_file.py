"""Reads a search space from TOML."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tuner.core.config import DRAFTER_SETTINGS
from tuner.core.errors import InputError
from tuner.core.files import first_problem, read_text

# setting -> the least and the most that makes sense. Only p_min is fractional.
_BOUNDS = {"lookup": (1, 1024), "n_max": (1, 1024), "n_min": (0, 1024), "p_min": (0.0, 1.0)}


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
        least, most = _BOUNDS[name]
        is_whole = isinstance(least, int)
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


class DrafterSpace(_Strict):
    lookup: _Setting | None = None
    n_max: _Setting | None = None
    n_min: _Setting | None = None
    p_min: _Setting | None = None
    start: list[dict[str, float]] = []

    @property
    def values(self) -> dict[str, list[float]]:
        """Each searched setting's values, in rising order."""
        written = {name: getattr(self, name) for name in DRAFTER_SETTINGS}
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
    drafters: dict[str, DrafterSpace] = Field(min_length=1)


def load_space(source: str | Path | None) -> SpaceFile:
    """A user's file, or a shipped space by name; the default one for None."""
    shipped = {path.stem: path for path in _shipped_folder().glob("*.toml")}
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
        return SpaceFile.model_validate(tomllib.loads(read_text(path, "search space")))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The search space {path} is not TOML: {error}. {advice}") from error
    except ValidationError as error:
        raise InputError(f"The search space {path}: {first_problem(error)}. {advice}") from error


def _shipped_folder() -> Path:
    """Inside the package once installed from a wheel; beside it in a checkout."""
    package = Path(__file__).parent.parent
    inside = package / "search_spaces"
    return inside if inside.is_dir() else package.parent / "search_spaces"
