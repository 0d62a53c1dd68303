"""Keeps two tuners from measuring at once, and the machine awake while one does.

One lock covers the machine: tuners on different GPUs still share the processor and the RAM, and
one card has a different name in each backend. The system frees the lock when its holder ends,
however that happens.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tuner import system
from tuner.core.errors import DeviceBusy
from tuner.core.events import Say
from tuner.core.machine import Gpu


@contextmanager
def claim_devices(name: str, gpus: Sequence[Gpu], note: Say) -> Iterator[None]:
    """Holds the machine's lock, or raises DeviceBusy if another tuner has it.

    If the lock file cannot be made, the run goes on with a note.
    """
    with ExitStack() as stack:
        stack.enter_context(system.staying_awake())
        try:
            folder = _lock_folder()
            holder = folder / "holder.txt"
            stack.enter_context(FileLock(folder / "devices.lock", timeout=0))
        except Timeout:
            raise DeviceBusy(
                f"Another spectune{_read_holder(holder)} is measuring on this machine, and each "
                "would slow the other. Wait for it to end, or stop it. To run both anyway, as on "
                "different GPUs, set TMPDIR to another folder for this one."
            ) from None
        except OSError as error:
            note(f"Cannot check for another spectune ({error}). Run only one at a time.")
        else:
            stack.callback(_write_holder, holder, "")
            devices = ", ".join(gpu.name for gpu in gpus) or "the CPU"
            work = f"tuning {name} on {devices} since {time.strftime('%H:%M')}"
            _write_holder(holder, f"process {os.getpid()}, {work}")
        yield


def _lock_folder() -> Path:
    """The lock is in the temporary folder, since two tuners may have different state folders."""
    # TMPDIR is read directly: `gettempdir` caches its answer, and skips a folder on a full disk.
    return system.own_folder_in(Path(os.environ.get("TMPDIR") or tempfile.gettempdir()))


def _write_holder(path: Path, text: str) -> None:
    with suppress(OSError):
        path.write_text(text, encoding="utf-8", errors="replace")


def _read_holder(path: Path) -> str:
    with suppress(OSError):
        if text := path.read_text(encoding="utf-8", errors="replace"):
            return f" ({text})"
    return ""
