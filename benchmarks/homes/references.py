"""Keeps each home's reference: the ten's in references.json, and a drawn home's in the cache."""

import json
import shlex
from pathlib import Path

from filelock import FileLock

from benchmarks.homes.climbing import Climber
from benchmarks.homes.home import HOMES, Home
from benchmarks.homes.judging import Limits, judge
from benchmarks.twin.install import Twin
from tuner.core.places import cache_folder


def stored_reference(home: Home) -> str | None:
    return _read(_path(home)).get(home.name)


def find_reference(home: Home, twin: Twin) -> str:
    """Climb, and store what is found. The owner's own command may be the best there is."""
    baseline = judge(home, twin, home.command)
    limits = Limits.of(home, baseline)
    flags = Climber(limits, twin).find()
    found = judge(home, twin, flags)
    if broken := limits.broken_by(flags, found):
        raise RuntimeError(f"The climb ended on a command that {broken[0]}: {shlex.join(flags)}")
    is_owners_better = baseline.tokens_per_second > found.tokens_per_second
    if is_owners_better and not limits.broken_by(home.command, baseline):
        flags = home.command

    path = _path(home)
    with FileLock(cache_folder() / "references.lock"):
        references = _read(path) | {home.name: shlex.join(flags)}
        path.write_text(json.dumps(references, indent=2, sort_keys=True) + "\n")
    return references[home.name]


def _path(home: Home) -> Path:
    return (Path(__file__).parent if home.name in HOMES else cache_folder()) / "references.json"


def _read(path: Path) -> dict[str, str]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
