"""Schedules a retune as a launchd agent, on macOS."""

import os
import plistlib
import shutil
from pathlib import Path

from tuner.schedule.job import Job
from tuner.schedule.system import ask, insist, read_files, writing

_GUARDED_FOLDERS = ("Downloads", "Documents", "Desktop", "Library/Mobile Documents", "/Volumes")


def is_available() -> bool:
    return bool(shutil.which("launchctl"))


def entry(job: Job) -> dict[str, str]:
    period = job.period
    calendar = {"Minute": period.minute}
    calendar |= {"Hour": period.hour} if period.every != "hour" else {}
    calendar |= {"Weekday": 0} if period.every == "week" else {}
    agent = {
        "Label": _path(job.name).stem,
        "ProgramArguments": job.words,
        "StartCalendarInterval": calendar,
        "WorkingDirectory": str(Path.home()),
        "ProcessType": "Interactive",  # any other kind is throttled, which would skew timings
        "AbandonProcessGroup": True,  # a server that --after starts must outlive the retune
    }
    return {str(_path(job.name)): plistlib.dumps(agent).decode()}


def installed(name: str) -> dict[str, str]:
    return read_files([_path(name)])


def install(job: Job) -> list[str]:
    with writing({Path(path): text.encode() for path, text in entry(job).items()}):
        _unload(job.name)
        insist("launchctl", "bootstrap", _domain(), str(_path(job.name)))
    guarded = [Path.home() / each for each in _GUARDED_FOLDERS]
    return [
        f"macOS lets no scheduled job read {file} unasked. Move it, or give Full Disk Access to "
        f"{os.path.realpath(job.argv[0])} in System Settings, under Privacy & Security."
        for file in job.files
        if any(map(Path(file).is_relative_to, guarded))
    ]


def remove(name: str) -> None:
    _unload(name)
    _path(name).unlink(missing_ok=True)


def _unload(name: str) -> None:
    ask("launchctl", "bootout", f"{_domain()}/{_path(name).stem}")


def _domain() -> str:
    return f"gui/{os.getuid()}"


def _path(name: str) -> Path:
    return Path.home() / "Library" / "LaunchAgents" / f"spectune.retune.{name}.plist"
