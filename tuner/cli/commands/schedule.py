"""`spectune schedule`."""

from collections.abc import Mapping
from typing import Annotated

from cyclopts import Parameter

from tuner.cli.parameters import Switch
from tuner.core.errors import InputError


def command(
    profile: str | None = None,
    /,
    *,
    every: str = "day",
    at: str = "03:30",
    before: str | None = None,
    after: str | None = None,
    using: str | None = None,
    only_print: Annotated[Switch, Parameter(name="--print")] = False,
    show: Switch = False,
    remove: Switch = False,
) -> int:
    """Install, show or remove a periodic `spectune retune`, in the machine's own scheduler.

    Parameters
    ----------
    profile
        A saved profile's name. Default: as for retune, and with --show every one.
    every
        How often to check for a change: hour, day, or week (on Sundays).
    at
        The local time, as HH:MM. Every hour, only the minutes count.
    before
        A shell command to run when there is something to retune, such as one that stops your
        own server.
    after
        A shell command to run once that retune has ended, however it ends.
    using
        systemd, launchd, cron or windows. Default: whichever the machine has.
    only_print
        Print the entry, and install nothing.
    show
        Print what is installed.
    remove
        Remove the profile's entry.
    """
    from tuner.cli.console import open_console, say, warn
    from tuner.schedule import schedulers
    from tuner.schedule.job import make_job, parse_period
    from tuner.store.home import retune_log
    from tuner.store.profiles import check_name, list_profiles, load_for_retuning

    if only_print + show + remove > 1:
        raise InputError("--print, --show and --remove are separate jobs. Give one of them.")
    err = open_console(stderr=True)
    if show:
        names = [check_name(profile)] if profile else [saved.name for saved in list_profiles()]
        entries = schedulers.installed(names, using)
        _print(entries)
        if not entries:
            say(err, f"No retune is scheduled{f' for {profile}' if profile else ''}.")
    elif remove:  # by name, so that it works once the profile itself is gone
        name = check_name(profile) if profile else load_for_retuning().name
        was_there = schedulers.remove(name, using)
        say(err, f"{'Removed the' if was_there else 'There is no'} scheduled retune of {name}.")
    else:
        job = make_job(load_for_retuning(profile), parse_period(every, at), before, after)
        if only_print:
            _print(schedulers.entry(job, using))
            return 0
        kind, notes = schedulers.install(job, using)
        say(err, f"With {kind}, {job.name} is checked {job.period.label}, and retuned if stale.")
        say(err, f"Its log: {retune_log()}")
        say(err, f"To undo this: spectune schedule {job.name} --remove")
        warn(notes)
    return 0


def _print(entries: Mapping[str, str]) -> None:
    """Print each scheduler entry to stdout, and where it belongs to stderr.

    That way, an entry that is a single file can be redirected into one.
    """
    from tuner.cli.console import open_console, say
    from tuner.cli.outlet import write_result

    for place, text in entries.items():
        say(open_console(stderr=True), f"{place}:", "bold")
        write_result(text)
