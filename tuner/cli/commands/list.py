"""`spectune list`."""


def command() -> int:
    """List the saved profiles, each as it was last tuned."""
    from tuner.cli.console import open_console, say, warn
    from tuner.cli.history import show_profiles
    from tuner.store.home import state_folder
    from tuner.store.profiles import list_profiles

    if profiles := list_profiles(lambda why: warn([why])):
        show_profiles(open_console(), profiles)
        advice = "For one's command and its history by build: spectune show NAME"
    else:
        advice = f"There is no profile in {state_folder()} yet. Tune a model first."
    say(open_console(stderr=True), advice, "dim")
    return 0
