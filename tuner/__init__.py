"""spectune's Python API. The names in `__all__` are public; every submodule is private."""

import importlib
from typing import TYPE_CHECKING, Any

from tuner.core.errors import DeviceBusy, InputError, MeasurementError, SpectuneError

if TYPE_CHECKING:
    from tuner.api import retune, tune
    from tuner.core.events import Event
    from tuner.core.profile import Profile
    from tuner.store.profiles import load_profile

__all__ = [
    "DeviceBusy",
    "Event",
    "InputError",
    "MeasurementError",
    "Profile",
    "SpectuneError",
    "load_profile",
    "retune",
    "tune",
]

# Imported on first use, so that `spectune --help` does not wait for Optuna.
_HOMES = {
    "Event": "tuner.core.events",
    "Profile": "tuner.core.profile",
    "load_profile": "tuner.store.profiles",
    "retune": "tuner.api",
    "tune": "tuner.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
