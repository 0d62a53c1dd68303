"""Helpers for changing a scheduler: running its programs, and writing its files."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import SpectuneError
from tuner.store.home import replace_file

_SECONDS = 60
_OWNER_ONLY = 0o600


@dataclass(frozen=True)
class Reply:
    failed: bool
    out: str
    err: str


def ask(*argv: str, text: str = "") -> Reply:
    """Runs a program with `text` as its input, and returns any failure in the reply.

    Bytes that are not UTF-8 pass through unchanged, so that a crontab is kept as it was.
    """
    try:
        done = subprocess.run(
            [shutil.which(argv[0]) or argv[0], *argv[1:]],
            input=text.encode(errors="surrogateescape"),
            capture_output=True,
            timeout=_SECONDS,
            env={**os.environ, "LC_ALL": "C"},
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Reply(True, "", str(error))
    out = done.stdout.decode(errors="surrogateescape")
    return Reply(bool(done.returncode), out, done.stderr.decode(errors="replace").strip())


def insist(*argv: str, text: str = "") -> None:
    if (reply := ask(*argv, text=text)).failed:
        raise refusal(argv, reply)


def refusal(argv: Iterable[str], reply: Reply) -> SpectuneError:
    return SpectuneError(
        f"`{' '.join(argv)}` failed: {reply.err or reply.out.strip() or 'it gave no reason'}. "
        "Correct that, or choose another scheduler with --using."
    )


def read_files(paths: Iterable[Path], encoding: str = "utf-8") -> dict[str, str]:
    return {str(path): path.read_text(encoding, "replace") for path in paths if path.is_file()}


def keep_private(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.chmod(_OWNER_ONLY)


@contextmanager
def writing(files: Mapping[Path, bytes]) -> Iterator[None]:
    """Write the files, and put back what was there if the scheduler then refuses them.

    Only their owner can read them, since `--before` and `--after` may hold a token.
    """
    earlier = {path: path.read_bytes() if path.exists() else None for path in files}
    try:
        for path, data in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            keep_private([path])
            replace_file(path, data, _OWNER_ONLY)
        yield
    except BaseException:
        for path, old in earlier.items():
            with suppress(OSError):
                if old is None:
                    path.unlink()
                else:
                    replace_file(path, old)
        raise
