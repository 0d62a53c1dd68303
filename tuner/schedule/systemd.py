"""Schedules a retune as a systemd user timer, and the service that it starts."""

import getpass
import os
import re
from pathlib import Path

from tuner.export.document import text_of
from tuner.export.systemd import exec_words
from tuner.schedule.job import Job
from tuner.schedule.system import ask, insist, read_files, writing

_SYSTEMCTL = ("systemctl", "--user")
_LINGERING = Path("/var/lib/systemd/linger")


def is_available() -> bool:
    """Whether a user manager answers. Containers often have `systemctl` with none behind it."""
    return not ask(*_SYSTEMCTL, "show-environment").failed


def entry(job: Job) -> dict[str, str]:
    period = job.period
    calendar = {
        "hour": f"*-*-* *:{period.minute:02d}",
        "day": f"*-*-* {period.time}",
        "week": f"Sun *-*-* {period.time}",
    }[period.every]
    head = ["[Unit]", f"Description=Retune the spectune profile {job.name} if it is stale", ""]
    service = [
        "[Service]",
        "Type=oneshot",
        f"ExecStart={exec_words(job.words)}",
        "# A server that --after starts must outlive the retune.",
        "KillMode=process",
    ]
    timer = ["[Timer]", f"OnCalendar={calendar}", "Persistent=true", ""]
    timer += ["[Install]", "WantedBy=timers.target"]
    texts = text_of(head + service), text_of(head + timer)
    return dict(zip(map(str, _paths(job.name)), texts, strict=True))


def installed(name: str) -> dict[str, str]:
    return read_files(_paths(name))


def install(job: Job) -> list[str]:
    with writing({Path(path): text.encode() for path, text in entry(job).items()}):
        insist(*_SYSTEMCTL, "daemon-reload")
        insist(*_SYSTEMCTL, "enable", "--now", _paths(job.name)[1].name)
    if (_LINGERING / getpass.getuser()).exists():
        return []
    return [
        "User timers run only while you are logged in, unless you run `loginctl enable-linger`."
    ]


def remove(name: str) -> None:
    service, timer = _paths(name)
    # This may fail: with no user manager running, removing the files is enough.
    ask(*_SYSTEMCTL, "disable", "--now", timer.name)
    for path in (timer.parent / "timers.target.wants" / timer.name, timer, service):
        path.unlink(missing_ok=True)
    ask(*_SYSTEMCTL, "daemon-reload")


def _paths(name: str) -> tuple[Path, Path]:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "systemd", "user")
    escaped = re.sub(rb"[^\w.-]", lambda byte: b"\\x%02x" % byte[0][0], name.encode()).decode()
    stem = f"spectune-retune-{escaped}"
    return folder / f"{stem}.service", folder / f"{stem}.timer"
