"""Keeps each home's reference: the ten's in references.json, and a drawn home's in the cache."""

import hashlib
import json
import shlex
from pathlib import Path

from filelock import FileLock

from benchmarks.homes.climbing import Climber
from benchmarks.homes.home import HOMES, OTHER_HOMES, Home
from benchmarks.homes.judging import Limits, judge
from benchmarks.twin.install import Twin
from tuner.core.cache import cache_folder


def stored_reference(home: Home) -> str | None:
    return _read(_path(home)).get(_key(home))


def find_reference(home: Home, twin: Twin) -> str:
    """Climb, and store what is found. The owner's own command may be the best there is."""
    baseline = judge(home, twin, home.command)
    limits = Limits.of(home, baseline)
    fair = [] if limits.broken_by(home.command, baseline) else [(baseline, home.command)]
    if flags := Climber(limits, twin).find():
        found = judge(home, twin, flags)
        if broken := limits.broken_by(flags, found):
            raise RuntimeError(
                f"The climb ended on a command that {broken[0]}: {shlex.join(flags)}"
            )
        fair.append((found, flags))
    if not fair:
        raise RuntimeError("No command keeps within its limits.")
    reference = shlex.join(max(fair, key=lambda each: each[0].tokens_per_second)[1])

    path = _path(home)
    with FileLock(cache_folder() / "references.lock"):
        references = _read(path) | {_key(home): reference}
        path.write_text(json.dumps(references, indent=2, sort_keys=True) + "\n")
    return reference


def _key(home: Home) -> str:
    """A drawn home's reference is dropped when the twin, the homes or the climb change."""
    if home.name in HOMES | OTHER_HOMES:
        return home.name
    root = Path(__file__).parents[1]
    patterns = ("twin/*.py", "twin/*.jinja", "twin/c/*", "homes/*.py")
    sources = (path.read_bytes() for each in patterns for path in sorted(root.glob(each)))
    return f"{home.name} {hashlib.sha256(b''.join(sources)).hexdigest()[:12]}"


def _path(home: Home) -> Path:
    return (
        Path(__file__).parent if home.name in HOMES | OTHER_HOMES else cache_folder()
    ) / "references.json"


def _read(path: Path) -> dict[str, str]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
