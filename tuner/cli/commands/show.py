"""`spectune show`."""


def command(profile: str | None = None, /, *, pick: str | None = None) -> int:
    """Show a saved answer again, or the command of another point of its Pareto front.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest.
    pick
        Print only the command of this point: fastest, balanced, smallest, or its number.
    """
    from tuner.cli.answer import show_answer
    from tuner.cli.console import open_console
    from tuner.cli.front import show_pick
    from tuner.store.profiles import load_profile

    if pick is None:
        show_answer(open_console(), load_profile(profile))
    else:
        show_pick(open_console(), open_console(stderr=True), load_profile(profile), pick)
    return 0
