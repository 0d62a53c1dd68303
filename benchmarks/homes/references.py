"""Keeps each home's reference: in references.json, or for a newly drawn home in the cache."""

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

_PUBLISHED = Path(__file__).with_name("references.json")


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
    """A cached reference is dropped when the twin, the homes or the climb change."""
    if _path(home) == _PUBLISHED:
        return home.name
    root = Path(__file__).parents[1]
    patterns = ("twin/*.py", "twin/*.jinja", "twin/c/*", "homes/*.py")
    sources = (path.read_bytes() for each in patterns for path in sorted(root.glob(each)))
    return f"{home.name} {hashlib.sha256(b''.join(sources)).hexdigest()[:12]}"


def _path(home: Home) -> Path:
    is_published = home.name in {*HOMES, *OTHER_HOMES, *_read(_PUBLISHED)}
    return _PUBLISHED if is_published else cache_folder() / _PUBLISHED.name


def _read(path: Path) -> dict[str, str]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
