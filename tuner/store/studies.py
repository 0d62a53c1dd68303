"""Where each Optuna study is kept. It imports neither Optuna nor SQLAlchemy, so `show` is quick."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from tuner.core.profile import Profile
from tuner.store.home import private_folder, state_folder, write_privately

_ELSEWHERE = "storages.json"  # study -> URL, for those kept with --storage


def default_file() -> Path:
    return state_folder() / "studies.db"


def default_url() -> str:
    return f"sqlite:///{quote(str(default_file()), safe='/: ', errors='surrogateescape')}"


def dashboard_url(profile: Profile) -> str | None:
    """What `optuna-dashboard` needs to open the profile's study, less any password."""
    if profile.study is None:
        return None
    if url := _elsewhere().get(profile.study):
        return url
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{default_file().as_uri()}?mode=ro", uri=True)) as database,
    ):
        found = database.execute("SELECT 1 FROM studies WHERE study_name = ?", [profile.study])
        return default_url() if found.fetchone() else None
    return None


def remember_url(study: str, url: str) -> None:
    """Records a study's database URL in the state folder, since profiles are made to be shared."""
    with suppress(OSError):
        write_privately(private_folder() / _ELSEWHERE, json.dumps(_elsewhere() | {study: url}))


def _elsewhere() -> dict[str, str]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((state_folder() / _ELSEWHERE).read_bytes()))
    return {}
