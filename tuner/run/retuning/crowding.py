"""Tells when other programs would spoil a retune."""

from collections.abc import Sequence
from contextlib import suppress

from tuner.core.errors import DeviceBusy, InputError
from tuner.core.machine import Gpu
from tuner.core.profile import Profile
from tuner.core.units import MIB, size
from tuner.core.wishes import Wishes
from tuner.hardware.load import why_busy
from tuner.run.retuning.replanning import replan
from tuner.store.home import private_folder, state_folder, write_privately

# A processor that is never quiet must not keep a command that no longer starts. With a GPU there
# is no such limit: a job may hold it for days, and `--before` would stop a server that is in use.
_MOST_DELAYS = 2
# The server's own count of free memory leaves out its context, which a sensor's does not.
_CONTEXT_BYTES = 1024 * MIB


def why_crowded(old: Profile, gpus: Sequence[Gpu], slack_bytes: int = 0) -> str | None:
    """Whether others hold more VRAM than when `old` was tuned, beyond what it left in reserve."""
    for was in old.gpus:
        for gpu in gpus:
            is_same = (gpu.name, gpu.description) == (was.name, was.description)
            more = (gpu.total_bytes - gpu.free_bytes) - (was.total_bytes - was.free_bytes)
            if is_same and more > was.reserve_bytes + slack_bytes:
                return f"Other programs hold {size(more)} more of {gpu.name} than at the last tune."
    return None


def insist_on_quiet(old: Profile, given: Wishes) -> None:
    """Raises DeviceBusy if nobody is there to judge whether this is a good moment."""
    gpus: Sequence[Gpu] = ()
    if old.gpus and not given.before:  # which may free the memory
        with suppress(InputError):  # the retune itself will report that
            gpus = replan(old, old.recommended, given).gpus
    busy = why_crowded(old, gpus, _CONTEXT_BYTES)
    if busy := busy or (why_busy(has_gpu=True) if old.gpus else _why_to_wait(old.name)):
        raise DeviceBusy(busy)


def _why_to_wait(name: str) -> str | None:
    path, delays = state_folder() / "profiles" / name / "put-off", 0
    with suppress(OSError, ValueError):
        delays = int(path.read_text())
    busy = why_busy(has_gpu=False) if delays < _MOST_DELAYS else None
    with suppress(OSError):
        private_folder("profiles", name)
        write_privately(path, str(delays + 1 if busy else 0))
    return busy
