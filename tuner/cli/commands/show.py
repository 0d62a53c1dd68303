"""`spectune show`."""


def command(profile: str | None = None, /, *, pick: str | None = None) -> int:
    """Show a saved answer with its evidence, its Pareto front and its history by build.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest.
    pick
        Print only the command of a point of the front: fastest, balanced, smallest, or a number.
    """
    from tuner.cli.answer import show_answer
    from tuner.cli.console import open_console, say, warn
    from tuner.cli.details import show_details
    from tuner.cli.history import show_dashboard, show_exports, show_history
    from tuner.export.picks import with_pick
    from tuner.export.shell import shell_command
    from tuner.export.targets import vet
    from tuner.store.exports import exports_of
    from tuner.store.profiles import load_history, load_profile
    from tuner.store.studies import dashboard_url

    shown, warnings = with_pick(load_profile(profile), pick)
    vet(shown)
    console = open_console()
    if pick is not None:
        warn(warnings)
        say(console, shell_command(shown.recommended))
        return 0
    show_details(console, shown)
    history = load_history(shown.name, lambda why: warn([why]))
    if shown in history:  # a file from elsewhere may only share the name
        show_history(console, history)
        if exports := exports_of(shown.name):
            show_exports(console, exports)
    if url := dashboard_url(shown):
        show_dashboard(console, shown.study, url)
    show_answer(console, shown)
    return 0
