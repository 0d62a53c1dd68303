"""A profile or a comparison as Markdown, for a forum or a bug report."""

import re
from collections.abc import Iterable, Sequence

from tuner.core.command import CMD, POWERSHELL
from tuner.core.profile import Profile
from tuner.core.units import count
from tuner.core.wording import (
    SPEED_HEADINGS,
    depth_table,
    describe_contexts,
    describe_proof,
    mebibytes,
    memory_name,
    printable,
    speed_cells,
)
from tuner.export.sharing import describe_left_out, for_sharing
from tuner.export.shell import shared_command
from tuner.report import summary
from tuner.search.decide.comparison import Comparison
from tuner.store.encoding import without_home

# An underscore inside a word, as in Q4_K_M, is plain text.
_MARKUP = re.compile(r"[\\`*\[\]<>&~$^]|(?<![^\W_])_|_(?![^\W_])")
# No backslash stops a forum from linking these, so they are set as code.
_LINKED = re.compile(r"(\S*(?:[@#]\w|www\.|://)\S*)")
_LANGUAGES = {CMD: "bat", POWERSHELL: "powershell"}


def markdown_report(profile: Profile) -> str:
    profile = for_sharing(profile)
    command = shared_command(profile.recommended)
    fence = _backticks(command, at_least=3)
    blocks = [
        f"**spectune: {summary.headline(profile)}** (verdict `{profile.verdict}`)",
        _text(f"{profile.reason} {summary.quality_cost(profile)}".rstrip()),
        _speeds(profile),
        _changes(profile),
        " ".join([summary.evidence(profile), *_gains(profile), describe_proof(profile)]),
        _depths(profile),
        _text(describe_contexts(profile)),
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


def _changes(profile: Profile) -> str:
    parts = [f"{what} ({gain})" if gain else what for what, gain in summary.changes(profile)]
    return _text(f"What changed: {'; '.join(parts)}.") if parts else ""


def _speeds(profile: Profile) -> str:
    headings = ("Config", *SPEED_HEADINGS, f"{memory_name(profile)} MiB")
    rows = [
        (
            f"{side.role}: {_text(side.config.label)}",
            *speed_cells(side.speed),
            mebibytes(side.memory_bytes),
        )
        for side in summary.sides(profile)
    ]
    return _table([headings, (":--", *["--:"] * (len(headings) - 1)), *rows])


def _depths(profile: Profile) -> str:
    headings, *rows = depth_table(profile)
    return _table([headings, ["--:"] * len(headings), *rows]) if rows else ""


def comparison_table(found: Comparison) -> str:
    """The result of `spectune compare` as Markdown, padded so that it reads in a terminal too."""
    has_vram = any(each.vram_bytes for each in found.commands)
    rows = [
        (
            "#",
            "Speed",
            "Interval",
            "Generation",
            "Prefill",
            "First token",
            "VRAM" if has_vram else "RAM",
        ),
        ("--:",) * 7,
    ]
    lines = []
    for number, each in enumerate(found.commands, 1):
        facts = [", ".join(_code(printable(text)) for text in each.differences)]
        facts += [_text(without_home(each.error.partition(". ")[0]))] if each.error else []
        lines.append(f"{number}. {'. '.join(filter(None, facts)) or 'Only what they all share.'}")
        if gain := each.speedup:
            generation, prefill, first, _ = speed_cells(each.speed)
            interval = f"{gain.low:.2f}-{gain.high:.2f}" * (gain.low != gain.high)
            memory = mebibytes(each.vram_bytes if has_vram else each.ram_bytes)
            figures = f"{generation} t/s", f"{prefill} t/s", f"{first} s", f"{memory} MiB"
            rows.append((str(number), f"{gain.estimate:.2f}x", interval, *figures))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    builds = {each.build for each in found.commands if each.build}
    depth = f", after {found.depth_tokens} tokens" * bool(found.depth_tokens)
    build = f" with build {min(builds)}" * (len(builds) == 1)
    blocks = [
        f"**spectune compare: {found.verdict}**",
        _table([list(map(str.rjust, row, widths)) for row in rows]),
        "\n".join(["What differs:", "", *lines]) * (len(lines) > 1),
        *(f"Warning: {_text(warning)}" for warning in found.warnings),
        _text(
            f"{found.model}{build} on {found.machine}. From {found.rounds} launches each, on "
            f"{count(found.requests, 'request')} of {found.workload}{depth}."
        ),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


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
