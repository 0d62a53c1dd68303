"""Which subcommands there are, told without importing any."""

import os

FOLDER = os.path.dirname(__file__)


def command_names() -> list[str]:
    files = map(os.path.splitext, os.listdir(os.path.join(FOLDER, "commands")))
    return sorted(stem for stem, suffix in files if suffix == ".py" and stem[0].isalpha())
