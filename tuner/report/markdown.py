"""The short report, for a forum or a bug report."""

import re
from collections.abc import Iterable, Sequence

from tuner.core.command import CMD, POWERSHELL
from tuner.core.profile import Profile
from tuner.core.wording import describe_proof, mebibytes, memory_name, printable, speed_cells
from tuner.export.sharing import describe_left_out, for_sharing
from tuner.export.shell import shared_command
from tuner.report import summary

# An underscore inside a word, as in Q4_K_M, is plain text.
_MARKUP = re.compile(r"[\\`*\[\]<>&~$^]|(?<![^\W_])_|_(?![^\W_])")
# No backslash stops a forum from linking these, so they are set as code.
_LINKED = re.compile(r"(\S*(?:[@#]\w|www\.|://)\S*)")
_LANGUAGES = {CMD: "bat", POWERSHELL: "powershell"}
_SPEED_HEADINGS = ("Overall tok/s", "Prefill tok/s", "Generate tok/s", "Drafts kept")


def markdown_report(profile: Profile) -> str:
    profile = for_sharing(profile)
    command = shared_command(profile.recommended)
    fence = _backticks(command, at_least=3)
    blocks = [
        f"**spectune: {summary.headline(profile)}** (verdict `{profile.verdict}`)",
        _text(f"{profile.reason} {summary.quality_cost(profile)}".rstrip()),
        _speeds(profile),
        " ".join([summary.evidence(profile), *_gains(profile), describe_proof(profile)]),
        f"{fence}{_LANGUAGES.get(profile.recommended.shell, 'sh')}\n{command}\n{fence}",
        describe_left_out(profile.recommended),
        "\n".join(
            [
                *(f"- {label}: {_text(value)}" for label, value in summary.setting(profile)),
                *(f"- Cliff: {_text(cliff.description)}" for cliff in profile.cliffs[:1]),
            ]
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _speeds(profile: Profile) -> str:
    headings = ("Config", *_SPEED_HEADINGS, f"{memory_name(profile)} MiB")
    rows = [
        (
            f"{side.role}: {_text(side.config.label)}",
            *speed_cells(side.speed),
            mebibytes(side.memory_bytes),
        )
        for side in summary.sides(profile)
    ]
    return _table([headings, (":--", *["--:"] * (len(headings) - 1)), *rows])


def _gains(profile: Profile) -> list[str]:
    race = profile.first_race or profile.confirmation
    categories = race.categories if race else []
    gains = [f"{_text(c.category)} {c.speedup:.2f}\N{MULTIPLICATION SIGN}" for c in categories]
    return [f"By category: {', '.join(gains)}."] if len(gains) > 1 else []


def _table(rows: Iterable[Sequence[str]]) -> str:
    cells = ([cell.replace("|", "\\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _text(text: str) -> str:
    parts = _LINKED.split(printable(text))
    return "".join(
        _code(part) if index % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for index, part in enumerate(parts)
    )


def _code(text: str) -> str:
    ticks = _backticks(text, at_least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _backticks(text: str, *, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])
