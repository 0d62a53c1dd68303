"""spectune's Python API. The names in `__all__` are public; every submodule is private."""

import importlib
from typing import TYPE_CHECKING, Any

from tuner.core.errors import DeviceBusy, InputError, MeasurementError, SpectuneError

if TYPE_CHECKING:
    from tuner.api import (
        Comparison,
        Estimate,
        Event,
        Profile,
        compare,
        estimate,
        load_profile,
        retune,
        tune,
    )

__all__ = ["DeviceBusy", "InputError", "MeasurementError", "SpectuneError"]
__all__ += ["Comparison", "Estimate", "Event", "Profile"]
__all__ += ["compare", "estimate", "load_profile", "retune", "tune"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `spectune --help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("tuner.api"), name)
