"""`spectune run`."""

from dataclasses import replace

from tuner.cli.parameters import Pinned
from tuner.core.command import users_quoting


def command(profile: str | None = None, /, *, pick: str | None = None, pinned: Pinned = ()) -> int:
    """Start a profile's server, and report the share of drafts that it keeps.

    Flags after `--` are added to the command, such as `-- --port 8081`.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest.
    pick
        Another point of the Pareto front: fastest, balanced, smallest, or its number.
    """
    from tuner.cli.console import open_console, say, warn
    from tuner.cli.serving import serve
    from tuner.export.picks import with_pick
    from tuner.export.shell import shell_command
    from tuner.export.targets import vet
    from tuner.run.retuning.replanning import what_changed
    from tuner.store.profiles import load_profile

    loaded = load_profile(profile)
    picked, warnings = with_pick(loaded, pick)
    vet(picked)
    if changes := what_changed(loaded):
        warnings += [f"{loaded.name} is stale: run `spectune retune {loaded.name}`."]
        warnings += [f"  {change}" for change in changes]
    warn(warnings)
    err = open_console(stderr=True)
    argv = [*picked.recommended.argv, *pinned]
    say(err, shell_command(replace(picked.recommended, argv=argv, shell=users_quoting())), "bold")
    return serve(open_console(), err, picked, pinned)
