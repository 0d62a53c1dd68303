"""What a scheduler is to run, and when."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from tuner.core.command import Command
from tuner.core.config import Config
from tuner.core.errors import InputError
from tuner.core.profile import Profile
from tuner.llama.environment import is_carried
from tuner.store.home import state_folder
from tuner.store.profiles import check_name, load_history

_TIME = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)", re.ASCII)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")
# The variables that a job keeps: those that find the server, its devices and the models. Passing
# only these keeps secrets out.
_CARRIED = re.compile(
    r"HOME|TMPDIR|LANG|LC_ALL|LC_CTYPE|XDG_(\w+_HOME|RUNTIME_DIR)|LLAMA_(SERVER|CACHE)"
    r"|HF_(HOME|HUB_CACHE)|HUGGINGFACE_HUB_CACHE|OLLAMA_MODELS",
    re.ASCII,
)


@dataclass(frozen=True)
class Period:
    every: str  # "hour", "day" or "week", which is on Sundays
    hour: int
    minute: int

    @property
    def time(self) -> str:
        return f"{self.hour:02d}:{self.minute:02d}"

    @property
    def label(self) -> str:
        if self.every == "hour":
            return f"at minute {self.minute} of every hour"
        return f"every {'Sunday' if self.every == 'week' else 'day'} at {self.time}"


@dataclass(frozen=True)
class Job:
    name: str
    period: Period
    argv: list[str]
    env: dict[str, str]
    files: tuple[str, ...] = ()  # that the retune will read

    @property
    def command(self) -> Command:
        return Command(self.argv, self.env, [], [], Config(""))

    @property
    def words(self) -> list[str]:
        """A command line that sets its own variables, and so runs in an empty environment."""
        # env would take a program with `=` in its path for an assignment.
        shell = ["/bin/sh", "-c", 'exec "$0" "$@"'] if "=" in self.argv[0] else []
        return ["/usr/bin/env", *(f"{k}={v}" for k, v in self.env.items()), *shell, *self.argv]


def parse_period(every: str, at: str) -> Period:
    if every not in ("hour", "day", "week"):
        raise InputError(f"--every is {every!r}. Give hour, day or week.")
    if not (time := _TIME.fullmatch(at)):
        raise InputError(f"--at is {at!r}, which is not a time of day. Give one such as 03:30.")
    return Period(every, int(time[1]), int(time[2]))


def make_job(profile: Profile, period: Period, before: str | None, after: str | None) -> Job:
    """Builds the job that retunes the profile by name.

    `--before` and `--after` come from the arguments alone, never from the profile.
    """
    name = check_name(profile.name)
    if profile not in load_history(name):
        raise InputError(
            f"That file is not one of this machine's profiles, so a retune of {name} would not "
            "start from it. Run `spectune retune FILE --force` once, and schedule it by name."
        )
    # -P keeps a folder named `tuner` in the working directory from being imported.
    argv = [sys.executable, "-P", "-m", "tuner", "retune", name, "--unattended"]
    for flag, hook in (("--before", before), ("--after", after)):
        argv += [flag, hook] if hook else []
    env = _environment()
    for word in (*argv, *env.values()):
        if not word.isprintable():
            raise InputError(
                f"A scheduler's entry cannot hold {word!r}, which is not one line of text. "
                "Put a longer command in a script, and give that script's path."
            )
    files = (sys.executable, *profile.recommended.argv, profile.provenance.settings.workload or "")
    return Job(name, period, argv, env, tuple(filter(os.path.isabs, files)))


def _environment() -> dict[str, str]:
    env = {"SPECTUNE_HOME": str(state_folder())}
    env |= {k: v for k, v in sorted(os.environ.items()) if _CARRIED.fullmatch(k) or is_carried(k)}
    folders = {name: os.environ.get(name, "").split(os.pathsep) for name in _SEARCH_PATHS}
    source = Path(__file__).parents[2]
    if source.name not in ("site-packages", "dist-packages"):  # a checkout
        folders["PYTHONPATH"].insert(0, str(source))
    for name, given in folders.items():
        if absolute := dict.fromkeys(os.path.abspath(folder) for folder in given if folder):
            env[name] = os.pathsep.join(absolute)
    return env
