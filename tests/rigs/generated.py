"""Writes again the files that are made from the code: python -m tests.rigs.generated"""

import re
from pathlib import Path

from tests.rigs import snapshots
from tuner.cli import tune
from tuner.cli.commands import command_names
from tuner.cli.parsing import load_command, make_app
from tuner.core.settings import DRAFTERS, DRAFTING, PLACEMENT, RUNTIME, SETTINGS, Cost
from tuner.core.units import count
from tuner.llama.flags import spell

ROOT = Path(__file__).parents[2]
HELP, MANUAL = ROOT / "tuner" / "cli" / "help.txt", ROOT / "docs" / "search-spaces.md"


def front_page():
    app = make_app(tune.command, {name: load_command(name) for name in command_names()})
    with app.console.capture() as page:
        app.help_print([])
    return re.sub(r"\n{3,}", "\n\n", re.sub(r" +\n", "\n", page.get())).rstrip() + "\n"


def manual():
    """The page on search spaces, with each of its marked tables made from the settings."""
    tables = {"runtime": _runtime_rows(), "drafters": _drafter_rows()}

    def table(match):
        heading, *rows = tables[match[1]]
        lines = [f"| {' | '.join(row)} |\n" for row in (heading, *rows)]
        lines.insert(1, "|---" * len(heading) + "|\n")
        return f"<!-- generated: {match[1]} -->\n{''.join(lines)}"

    return re.sub(r"<!-- generated: (\w+) -->\n(?:\|.*\n)*", table, MANUAL.read_text("utf-8"))


def _runtime_rows():
    yield "Key", "Sets", "Flags", "Values", "Limits"
    for each in RUNTIME:
        values = {bool: ["true", "false"], str: [f'"{c}"' for c in each.choices]}.get(each.kind)
        number = "Whole numbers" if each.kind is int else "From {} to {}".format(*each.bounds)
        number += ', or `"cores"` for the list' * (each.default is None)
        limits = [
            "Held to the [quality limit](quants.md)" * (each.cost is Cost.QUALITY),
            "Tried only if the weights in RAM fit there" * (each.cost is Cost.RAM),
            each.needs and f"Needs `{SETTINGS[each.needs].flag}`",
            each.least_gpus and f"Needs {count(each.least_gpus, 'GPU')}",
            *(f"`{v}` needs `{SETTINGS[name].flag}`" for v, name in each.value_needs.items()),
            *(f"`{value}` is tried only on {name}" for value, name in each.only_on.items()),
        ]
        listed = ", ".join(f"`{value}`" for value in values) if values else number
        yield f"`{each.name}`", each.meaning, _flags(each), listed, ". ".join(filter(None, limits))
    for each in PLACEMENT:
        yield "", each.meaning, _flags(each), "", "[Solved](gpus.md#placement), so it has no key"


def _flags(setting):
    """For a switch, what turns it off."""
    value = False if setting.kind is bool else ""
    spelled = (sum(spell(each, value), []) for each in setting.spellings)  # noqa: RUF017
    return ", or on older builds ".join(f"`{' '.join(filter(None, each))}`" for each in spelled)


def _drafter_rows():
    yield "Drafter", *(f"`{each.name}`: {each.meaning.lower()}" for each in DRAFTING)
    for kind, row in DRAFTERS.items():
        yield f"`{kind}`", *(f"`{row[s.name][0]}`" if s.name in row else "" for s in DRAFTING)


if __name__ == "__main__":
    HELP.write_text(front_page(), "utf-8")
    MANUAL.write_text(manual(), "utf-8")
    for name, run in snapshots.TUNES.items():
        (snapshots.FOLDER / f"{name}.txt").write_text(snapshots.summary(run()))
