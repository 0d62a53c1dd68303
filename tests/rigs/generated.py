"""Writes again the files that are made from the code: python -m tests.rigs.generated"""

import re
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

from tests.rigs import snapshots
from tuner import Comparison, Estimate, Event, Profile
from tuner.cli import tune
from tuner.cli.commands import command_names
from tuner.cli.parsing import load_command, make_app
from tuner.core.profile import Overview
from tuner.core.provenance import Fingerprint, Settings
from tuner.core.settings import DRAFTERS, DRAFTING, RUNTIME, SETTINGS
from tuner.core.units import count
from tuner.fetch.suggestions import Suggestions

ROOT = Path(__file__).parents[2]
HELP, MANUAL = ROOT / "tuner" / "cli" / "help.txt", ROOT / "docs" / "reference.md"


def front_page():
    app = make_app(tune.command, {name: load_command(name) for name in command_names()})
    with app.console.capture() as page:
        app.help_print([])
    return re.sub(r"\n{3,}", "\n\n", re.sub(r" +\n", "\n", page.get())).rstrip() + "\n"


def manual():
    """The reference page, with each of its marked tables made from the code."""
    tables = {"options": _option_rows(), "runtime": _runtime_rows(), "drafters": _drafter_rows()}
    tables |= {"events": _event_rows(), "fields": _field_rows()}

    def table(match):
        heading, *rows = tables[match[1]]
        lines = [f"| {' | '.join(row)} |\n" for row in (heading, *rows)]
        lines.insert(1, "|---" * len(heading) + "|\n")
        return f"<!-- generated: {match[1]} -->\n{''.join(lines)}"

    return re.sub(r"<!-- generated: (\w+) -->\n(?:\|.*\n)*", table, MANUAL.read_text("utf-8"))


def _option_rows():
    yield "Option", "Means"
    listed = front_page().partition("Parameters")[2]
    for flag, text in re.findall(r"^ (--[\w-]+)(?: [A-Z.]+)? +(.*(?:\n {3,}.*)*)", listed, re.M):
        yield f"`{flag}`", re.sub(r"\[default: (.*)]", r"Default: \1.", " ".join(text.split()))


def _event_rows():
    yield "Event", "Fields"
    yield from ((f"`{each.__name__}`", _names(each)) for each in get_args(Event))


def _field_rows():
    """Of each result, and of every kind of value in it."""
    yield "Object", "Fields"
    waiting, seen = [Profile, Overview, Estimate, Comparison, Suggestions], {Fingerprint, Settings}
    while waiting:
        if is_dataclass(kind := waiting.pop(0)) and kind not in seen:
            seen.add(kind)
            yield kind.__name__, _names(kind)
            waiting += get_type_hints(kind).values()
        waiting += get_args(kind)


def _names(kind):
    return ", ".join(f"`{each.name}`" for each in fields(kind))


def _runtime_rows():
    yield "Key in `[runtime]`", "Sets", "Flags", "Values", "Needs"
    for each in RUNTIME:
        values = {bool: ["true", "false"], str: [f'"{c}"' for c in each.choices]}.get(each.kind)
        number = "Whole numbers" if each.kind is int else "From {} to {}".format(*each.bounds)
        number += ', or `"cores"` for a few near their number' * (each.default is None)
        listed = ", ".join(f"`{value}`" for value in values) if values else number
        needs = [
            each.needs and f"`{SETTINGS[each.needs].flag}`",
            each.least_gpus and count(each.least_gpus, "GPU"),
            *(f"`{SETTINGS[name].flag}` for `{v}`" for v, name in each.value_needs.items()),
            *(f"{name} for `{value}`" for value, name in each.only_on.items()),
        ]
        flags = each.as_flags(False if each.kind is bool else "")
        yield (
            f"`{each.name}`",
            each.meaning,
            f"`{' '.join(flags.split())}`",
            listed,
            "; ".join(filter(None, needs)),
        )


def _drafter_rows():
    yield "Drafter", *(f"`{each.name}`" for each in DRAFTING)
    for kind, row in DRAFTERS.items():
        yield f"`{kind}`", *(f"`{row[s.name][0]}`" if s.name in row else "" for s in DRAFTING)


if __name__ == "__main__":
    HELP.write_text(front_page(), "utf-8")
    MANUAL.write_text(manual(), "utf-8")
    for name, run in snapshots.TUNES.items():
        (snapshots.FOLDER / f"{name}.txt").write_text(snapshots.summary(run()))
