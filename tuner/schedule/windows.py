"""Schedules a retune in Windows Task Scheduler.

A task cannot set environment variables, so it runs a PowerShell script that does.
"""

import os
import shutil
import subprocess
from pathlib import Path, PureWindowsPath
from xml.sax.saxutils import escape

from tuner.export.document import text_of
from tuner.export.scripts import powershell_lines
from tuner.schedule.job import Job
from tuner.schedule.system import ask, insist, read_files, writing
from tuner.store.home import state_folder

_DAILY = "<ScheduleByDay><DaysInterval>1</DaysInterval></ScheduleByDay>"
_WEEKLY = (
    "<ScheduleByWeek><WeeksInterval>1</WeeksInterval>"
    "<DaysOfWeek><Sunday/></DaysOfWeek></ScheduleByWeek>"
)
_HOURLY = "<Repetition><Interval>PT1H</Interval><Duration>P1D</Duration></Repetition>"
# Priority 4 is that of a program started by hand, for memory too. The default would skew timings.
_TASK = """\
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers>
    <CalendarTrigger>
      <StartBoundary>2020-01-05T{time}:00</StartBoundary>
      {schedule}
    </CalendarTrigger>
  </Triggers>
  <Settings>
    <MultipleInstancesPolicy>IgnoreNew</MultipleInstancesPolicy>
    <StartWhenAvailable>true</StartWhenAvailable>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <Priority>4</Priority>
  </Settings>
  <Actions>
    <Exec>
      <Command>{program}</Command>
      <Arguments>{arguments}</Arguments>
      <WorkingDirectory>{folder}</WorkingDirectory>
    </Exec>
  </Actions>
</Task>
"""
_SWITCHES = "-NoProfile -NonInteractive -WindowStyle Hidden -ExecutionPolicy Bypass"


def is_available() -> bool:
    return bool(shutil.which("schtasks"))


def entry(job: Job) -> dict[str, str]:
    task, script = _paths(job.name)
    root = PureWindowsPath(os.environ.get("SYSTEMROOT", r"C:\Windows"))
    xml = _TASK.format(
        time=job.period.time,
        schedule={"hour": _HOURLY + _DAILY, "day": _DAILY, "week": _WEEKLY}[job.period.every],
        program=escape(str(root / r"System32\WindowsPowerShell\v1.0\powershell.exe")),
        arguments=escape(subprocess.list2cmdline([*_SWITCHES.split(), "-File", str(script)])),
        folder=escape(str(Path.home())),
    )
    return {str(task): xml, str(script): text_of(powershell_lines(job.command))}


def installed(name: str) -> dict[str, str]:
    if not is_available() or ask("schtasks", "/Query", "/TN", _task_name(name)).failed:
        return {}
    return read_files(_paths(name), "utf-16") or {"Task Scheduler": f"{_task_name(name)}\n"}


def install(job: Job) -> list[str]:
    with writing({Path(path): text.encode("utf-16") for path, text in entry(job).items()}):
        task = str(_paths(job.name)[0])
        insist("schtasks", "/Create", "/F", "/TN", _task_name(job.name), "/XML", task)
    return ["The task starts only while you are signed in, and not on battery power."]


def remove(name: str) -> None:
    insist("schtasks", "/Delete", "/F", "/TN", _task_name(name))
    for path in _paths(name):
        path.unlink(missing_ok=True)


def _task_name(name: str) -> str:
    return f"spectune retune {name}"


def _paths(name: str) -> tuple[Path, Path]:
    folder = state_folder() / "schedule"
    return folder / f"{name}.xml", folder / f"{name}.ps1"
