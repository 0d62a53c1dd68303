"""`spectune export`."""

import io
import sys
from pathlib import Path

from tuner.cli.parameters import Switch


def command(
    profile: str | None = None,
    /,
    *,
    to: str,
    pick: str | None = None,
    output: Path | None = None,
    update: Switch = False,
    force: Switch = False,
    without_key: Switch = False,
) -> int:
    """Write a profile's command as a script, or as another program's configuration.

    Parameters
    ----------
    profile
        A profile's name or file. Default: the latest.
    to
        sh, ps1, bat, json, llama-swap, preset, compose, systemd, ollama or lmstudio.
    pick
        Another point of the Pareto front: fastest, balanced, smallest, or its number.
    output
        The file to write, which each retune then refreshes. Default: stdout.
    update
        Change only this model's entry in your own llama-swap, preset or Compose file. It shows
        the difference, and keeps a backup. Default file: the one that --from read.
    force
        Write to a file that has been edited or holds something else, and keep a backup of it.
    without_key
        Export to a target that cannot insist on your API key.
    """
    from tuner.cli.console import open_console, say, warn
    from tuner.cli.outlet import write_result
    from tuner.core.errors import InputError
    from tuner.export.files import write_output
    from tuner.export.picks import with_pick
    from tuner.export.targets import render
    from tuner.export.updating.files import update_entry
    from tuner.store.exports import Recipe
    from tuner.store.profiles import first_command, is_namesake, load_profile

    loaded = load_profile(profile)
    follows = None if is_namesake(loaded) else loaded.name
    picked, warnings = with_pick(loaded, pick)
    recipe = Recipe(follows, to, pick, without_key, picked.recommended, first_command(loaded))
    if update:
        origin = picked.recommended.route.origin
        if not (path := output or (origin and origin.path)):
            raise InputError("--update needs the file to change. Add --output FILE.")
        updated = update_entry(Path(path), picked, recipe, force=force)
        write_result(updated.difference)
        warn([*warnings, *updated.notes])
        done = f"Updated {path}." if updated.difference else f"{path} needs no change."
        say(open_console(stderr=True), done)
        return 0
    document = render(loaded, recipe)
    if output is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(
                encoding="utf-8", newline=""
            )  # as in a file, whatever the system
        write_result(document.text)
        warn(document.notes)
    else:
        warn([*document.notes, *write_output(output, document.text, force=force, recipe=recipe)])
        say(open_console(stderr=True), f"Wrote {output}.")
    return 0
