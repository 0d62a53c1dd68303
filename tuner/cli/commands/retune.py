"""`spectune retune`."""

from tuner.cli.parameters import AsJson, Switch
from tuner.core.errors import InputError
from tuner.core.wishes import Wishes


def command(
    profile: str | None = None,
    /,
    *,
    server: str | None = None,
    budget: str = "auto",
    check: Switch = False,
    force: Switch = False,
    before: str | None = None,
    after: str | None = None,
    unattended: Switch = False,
    as_json: AsJson = False,
) -> int:
    """Bring a profile and its exports up to date after an upgrade.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest, or the one of its model that has exports.
    server
        Another llama-server to move the profile to. Default: the one in its command.
    budget
        The most time to take, such as 90s or 10m; auto sizes it from the baseline.
    check
        Only say what changed. The exit status is 3 if the profile is stale.
    force
        Retune even if nothing changed.
    before
        A shell command to run first if there is something to retune, such as one that stops
        your own server.
    after
        A shell command to run at the end of a retune, however it ends.
    unattended
        For timers: write to a log, and put the retune off while the machine is busy.
    as_json
        Print the result as one JSON document.
    """
    for first, second, is_both in (
        ("--check", "--force", check and force),
        ("--unattended", "--check", unattended and check),
        ("--unattended", "--json", unattended and as_json),
    ):
        if is_both:
            raise InputError(f"{first} and {second} do not go together. Drop one of them.")

    from tuner.cli import retuning

    given = Wishes(
        server=server, budget=budget, before=before, after=after, is_unattended=unattended
    )
    if check:
        return retuning.check(profile, server, as_json=as_json)
    if unattended:
        return retuning.run_unattended(profile, given, force=force)
    return retuning.run(profile, given, force=force, as_json=as_json)
