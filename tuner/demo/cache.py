"""The download cache. An entry is either whole or absent."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from tuner.core.errors import FetchError, SpectuneError
from tuner.core.installation import cache_folder


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The entry's folder, after `fill` has once run on it to the end."""
    root = cache_folder()
    folder, finished = root / name, root / f"{name}.done"
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f"{name}.lock"):
            if not (finished.exists() and folder.is_dir()):
                finished.unlink(missing_ok=True)
                folder.mkdir(exist_ok=True)
                fill(folder)
                finished.touch()
    except SpectuneError:
        raise
    except Exception as error:  # the download libraries share no base class
        raise FetchError(
            f"Cannot get {name}: {str(error).partition(chr(10))[0]}\n"
            f"Check the network and the free space in {root}, then try again."
        ) from error
    return folder
