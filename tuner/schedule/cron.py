"""Schedules a retune as one line of the user's crontab. Every other line is kept as it is."""

import re
import shlex
import shutil
from pathlib import Path

from tuner.export.document import text_of
from tuner.export.scripts import script_lines
from tuner.schedule.job import Job
from tuner.schedule.system import ask, insist, read_files, refusal, writing
from tuner.store.home import state_folder

_CRONTAB = "crontab"
_NONE_YET = re.compile(r"no crontab|can.t open .*No such file")  # the second is BusyBox's
_MAX_COMMAND_BYTES = 900  # cron refuses, or cuts, a command of about 1000


def is_available() -> bool:
    return bool(shutil.which(_CRONTAB))


def entry(job: Job) -> dict[str, str]:
    period, script = job.period, {}
    command = _command(job.words)
    if len(command.encode()) > _MAX_COMMAND_BYTES:
        script = {str(_script(job.name)): text_of(script_lines(job.command))}
        command = _command(["/bin/sh", *script])
    hour = "*" if period.every == "hour" else period.hour
    weekday = 0 if period.every == "week" else "*"
    # Cron mails all output, and the retune has a log of its own; errors are still mailed.
    line = f"{period.minute} {hour} * * {weekday} {command} >/dev/null{_mark(job.name)}"
    return {_CRONTAB: f"{line}\n", **script}


def installed(name: str) -> dict[str, str]:
    ours = [line for line in _read() if line.endswith(_mark(name))] if is_available() else []
    return {_CRONTAB: text_of(ours), **read_files([_script(name)])} if ours else {}


def install(job: Job) -> list[str]:
    parts = entry(job)
    line = parts.pop(_CRONTAB)
    with writing({Path(path): text.encode() for path, text in parts.items()}):
        insist(_CRONTAB, "-", text=_others(job.name) + line)
    if not parts:
        _script(job.name).unlink(missing_ok=True)
    return ["Cron skips a run if the machine is off or asleep at that time."]


def remove(name: str) -> None:
    insist(_CRONTAB, "-", text=_others(name))
    _script(name).unlink(missing_ok=True)


def _command(words: list[str]) -> str:
    """Quotes a command for a crontab, where `%` must be written as `\\%`.

    The escape goes outside the quotes, so that no backslash in the word can combine with it.
    """
    quoted = ("\\%".join(shlex.quote(piece) for piece in word.split("%")) for word in words)
    return " ".join(quoted)


def _others(name: str) -> str:
    return text_of(line for line in _read() if not line.endswith(_mark(name)))


def _read() -> list[str]:
    """A crontab that cannot be read must not pass for an empty one, which would erase it."""
    reply = ask(_CRONTAB, "-l")
    if not reply.failed:
        return reply.out.removesuffix("\n").split("\n") if reply.out else []
    if _NONE_YET.search(reply.err):
        return []
    raise refusal([_CRONTAB, "-l"], reply)


def _mark(name: str) -> str:
    return f" # spectune retune {name}"


def _script(name: str) -> Path:
    return state_folder() / "schedule" / f"{name}.sh"
