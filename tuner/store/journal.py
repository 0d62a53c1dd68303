"""Keeps a journal of a run's launches, so that the same command can resume an interrupted run.

The launches that one process makes are called a sitting, and each resumption adds another.
"""

import json
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from tuner.core.measurement import Outcome
from tuner.search.entries import Finished
from tuner.store.home import private_folder, state_folder, write_privately

_FOLDER = "unfinished"
MOST_LAUNCHES, MOST_JOURNALS = 1000, 10
_KEPT_SECONDS = 14 * 24 * 3600


@dataclass
class _Contents:
    fingerprint: str
    run: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    sittings: list[list[Finished]] = field(default_factory=list)


_CONTENTS = TypeAdapter(_Contents)


class Journal:
    """The journal of one command: a file that is replaced whole after each launch.

    If it cannot be written, the run goes on with a note.
    """

    def __init__(self, key: str, fingerprint: str, note: Callable[[str], None]) -> None:
        self.path = state_folder() / _FOLDER / f"{key}.json"
        self._note, self._has_warned = note, False
        _tidy(self.path)
        self._contents = self._read(fingerprint) or _Contents(fingerprint)
        self.earlier = list(self._contents.sittings)
        self._contents.sittings.append([])

    @property
    def run(self) -> str:
        """The run's id, which stays the same when it is resumed."""
        return self._contents.run

    @property
    def launches(self) -> list[Finished]:
        return [each for sitting in self._contents.sittings for each in sitting]

    @property
    def has_a_result(self) -> bool:
        return any(each.measurement.outcome is Outcome.OK for each in self.launches)

    def add(self, launch: Finished) -> None:
        if len(self.launches) >= MOST_LAUNCHES:
            self._warn(f"A run keeps {MOST_LAUNCHES} launches for resuming, and no later ones.")
            return
        wordless = replace(launch.measurement, replies={})
        self._contents.sittings[-1].append(replace(launch, measurement=wordless))
        try:
            private_folder(_FOLDER)
            write_privately(self.path, json.dumps(_CONTENTS.dump_python(self._contents)))
        except OSError as error:
            self._warn(
                f"Trials cannot be kept in {self.path.parent} ({error.strerror}), so an "
                "interruption would lose them. Free some space, or set SPECTUNE_HOME elsewhere."
            )

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()

    def _read(self, fingerprint: str) -> _Contents | None:
        try:
            contents = _CONTENTS.validate_python(json.loads(self.path.read_bytes()))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError):
            self._note(f"Starting afresh: the unfinished run in {self.path} cannot be read.")
            return None
        if contents.fingerprint == fingerprint:
            return contents
        self._note(
            "Starting afresh: llama.cpp, the machine, a model, the workload or the search space "
            "has changed since this command was interrupted."
        )
        return None

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            self._note(text)
        self._has_warned = True


def _tidy(wanted: Path) -> None:
    """Deletes old journals to leave room for `wanted`, and temporary files of killed runs."""
    with suppress(OSError):
        times = {path: path.stat().st_mtime for path in wanted.parent.iterdir()}
        others = [path for path in times if path.suffix == ".json" and path != wanted]
        kept = [wanted, *sorted(others, key=times.__getitem__, reverse=True)[: MOST_JOURNALS - 1]]
        for path, modified in times.items():
            if path.is_dir():
                shutil.rmtree(path)
            elif path not in kept or time.time() - modified > _KEPT_SECONDS:
                path.unlink()
