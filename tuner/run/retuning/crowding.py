"""Tells when other programs would spoil a retune."""

from collections.abc import Sequence
from contextlib import suppress

from tuner.command.running import is_at_work, running_servers
from tuner.core.errors import DeviceBusy, InputError, MeasurementError
from tuner.core.machine import Gpu
from tuner.core.profile import Profile
from tuner.core.units import MIB, size
from tuner.core.wishes import Wishes
from tuner.hardware.load import why_busy
from tuner.hardware.matching import find_sensors, looks_like
from tuner.hardware.sensor import Sensor
from tuner.run.retuning.replanning import replan
from tuner.store.home import private_folder, state_folder, write_privately

# After this many delays in a row, a retune with no GPU goes ahead, so that a processor that is
# never quiet cannot leave in place a command that no longer starts. With a GPU the delays are
# reported instead: a job may hold it for days, and `--before` would stop a busy server.
_MOST_DELAYS = 2
# llama-server reports free VRAM after creating its own GPU context, whereas a sensor reads it
# without one. This allows for the difference.
_CONTEXT_BYTES = 1024 * MIB


def why_crowded(old: Profile, gpus: Sequence[Gpu], slack_bytes: int = 0) -> str | None:
    """Says so if other programs hold more VRAM than when `old` was tuned, beyond its reserve."""
    for was in old.gpus:
        for gpu in gpus:
            is_same = (gpu.name, gpu.description) == (was.name, was.description)
            more = (gpu.total_bytes - gpu.free_bytes) - (was.total_bytes - was.free_bytes)
            if is_same and more > was.reserve_bytes + slack_bytes:
                return f"Other programs hold {size(more)} more of {gpu.name} than at the last tune."
    return None


def insist_on_quiet(old: Profile, given: Wishes) -> None:
    """Raises DeviceBusy to put a retune off while the machine is busy.

    After `_MOST_DELAYS` delays in a row, a profile with GPUs raises MeasurementError instead, which
    is reported, and one without goes ahead.
    """
    path, delays = state_folder() / "profiles" / old.name / "put-off", 0
    with suppress(OSError, ValueError):
        delays = int(path.read_text())
    busy = _why_to_wait(old, given) if old.gpus or delays < _MOST_DELAYS else None
    with suppress(OSError):
        private_folder("profiles", old.name)
        write_privately(path, str(delays + 1 if busy else 0))
    if busy and delays >= _MOST_DELAYS:
        raise MeasurementError(
            f"The retune of {old.name} has been put off {delays + 1} times in a row. {busy} "
            f"Schedule it for a quieter time, or run `spectune retune {old.name}` yourself."
        )
    if busy:
        raise DeviceBusy(busy)


def _why_to_wait(old: Profile, given: Wishes) -> str | None:
    gpus: Sequence[Gpu] = ()
    if old.gpus and not given.before:  # `--before` may free the memory
        with suppress(InputError):  # the retune itself will report that
            gpus = replan(old, old.recommended, given).gpus
    cards = _cards_of(old)
    if any(card.identity.source == "drm" for card in cards):
        # Some AMD cards read as fully busy under a ROCm server that is idle.
        answers = [is_at_work(each) for each in running_servers()]
        if any(answers):
            return "Your llama-server is answering a request."
        cards = [] if answers and None not in answers else cards
    return why_crowded(old, gpus, _CONTEXT_BYTES) or why_busy(cards)


def _cards_of(profile: Profile) -> list[Sensor]:
    """The sensors of the profile's GPUs. Identical cards cannot be told apart, so all count."""
    sensors = find_sensors() if profile.gpus else []
    return [each for each in sensors if any(looks_like(gpu, each) for gpu in profile.gpus)]
