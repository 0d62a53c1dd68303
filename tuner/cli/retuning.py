"""The three ways to retune from the command line: only a check, watched, and unattended."""

import json
import time
import traceback
from contextlib import closing, redirect_stderr, redirect_stdout

from tuner.cli.console import open_console, say
from tuner.cli.outlet import INTERRUPTED, STALE, write_result
from tuner.cli.running import run_and_show
from tuner.core.errors import DeviceBusy, SpectuneError
from tuner.core.events import Noted, OnEvent
from tuner.core.profile import Profile
from tuner.core.units import parse_budget
from tuner.core.wishes import Wishes
from tuner.core.wording import describe_drift
from tuner.run.retuning.crowding import insist_on_quiet
from tuner.run.retuning.replanning import what_changed, what_to_retune
from tuner.schedule.schedulers import make_private
from tuner.store.encoding import to_json
from tuner.store.log import RetuneLog
from tuner.store.profiles import left_open, load_for_retuning, load_history


def check(name: str | None, server: str | None, *, as_json: bool) -> int:
    profile = load_for_retuning(name)
    changes = what_changed(profile, server)
    if as_json:
        report = {"name": profile.name, "stale": bool(changes), "changes": changes}
        write_result(json.dumps(report, indent=2) + "\n")
    elif changes:
        _show_changes(f"{profile.name} is stale; `spectune retune` brings it up to date.", changes)
    else:
        say(open_console(), _up_to_date(profile))
    return STALE if changes else 0


def run(name: str | None, given: Wishes, *, force: bool, as_json: bool = False) -> int:
    started = time.monotonic()
    parse_budget(given.budget)
    old = load_for_retuning(name)
    if given.is_unattended:
        make_private(old.name)
        changes = what_changed(old, given.server, is_unattended=True)
    else:
        old, changes = what_to_retune(old, given.server, force=force)
    if not (changes or force or (left_open(old) and not given.is_unattended)):
        say(open_console(stderr=as_json), _up_to_date(old))
        if as_json:
            write_result(to_json(old) + "\n")
        return 0
    if given.is_unattended:
        insist_on_quiet(old, given)

    from tuner.run.retuning.renewing import renew  # a check need not wait for Optuna

    revisions = len(load_history(old.name))

    def work(tell: OnEvent) -> Profile:
        new = renew(old, changes, given, tell, started, force=force)
        drift = record.drift if (record := new.provenance.retune) else None
        if drift and (as_json or not drift.is_slowdown):  # the answer itself shows a slowdown
            tell(Noted(describe_drift(drift)))
        return new

    try:
        return run_and_show(work, started, as_json=as_json)
    except KeyboardInterrupt:
        state = "are unchanged" if len(load_history(old.name)) == revisions else "were updated"
        say(open_console(stderr=True), f"Interrupted. {old.name} and its exports {state}.")
        return INTERRUPTED


def run_unattended(name: str | None, given: Wishes, *, force: bool) -> int:
    """Retune with all output sent to the retune log.

    Only a failure is also printed, so that cron mails nothing else.
    """
    with closing(RetuneLog()) as log, redirect_stdout(log), redirect_stderr(log):
        console = open_console()
        say(console, f"== {time.strftime('%Y-%m-%d %H:%M:%S %z')} retune {name or ''}".rstrip())
        try:
            return run(name, given, force=force)
        except DeviceBusy as error:
            say(console, f"Put off until the next time. {error}")
            return 0
        except SpectuneError as error:
            for line in f"Failed. {error}".split("\n"):
                say(console, line)
            raise
        except Exception:
            traceback.print_exc()
            raise


def _up_to_date(profile: Profile) -> str:
    return f"{profile.name} is up to date: nothing has changed since {profile.created}."


def _show_changes(heading: str, changes: list[str]) -> None:
    console = open_console()
    say(console, heading, "bold")
    for change in changes:
        say(console, f"  {change}")
