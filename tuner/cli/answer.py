"""The last screen of a run. It fits 24 lines of 80 columns, and ends with the command."""

import re

from rich.console import Console
from rich.text import Text

from tuner.cli.console import literal
from tuner.core.command import POSIX
from tuner.core.profile import Profile, Verdict
from tuner.core.wording import (
    describe_contexts,
    describe_drift,
)
from tuner.export.compose import is_a_service, service_lines
from tuner.export.shell import own_words, shell_command
from tuner.report import summary

_LINES, _COLUMNS = 23, 80  # the shell's prompt takes the 24th line
_VERDICTS = {
    Verdict.FASTER: ("faster", "green"),
    Verdict.KEEP: ("keep what you have", "cyan"),
    Verdict.FIXED: ("fixed", "green"),
    Verdict.UNCONFIRMED: ("unconfirmed", "yellow"),
}
_WIDEST_CHANGE = 52
_SH_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\])+""")

Block = list[Text]


def show_answer(console: Console, profile: Profile, saved_as: str | None = None) -> None:
    """Print the verdict, the figures, the changes and the recommended command.

    To fit the screen, it first drops its blank lines, and then puts the smallest changes on one
    line.
    """
    changes, command = summary.changes(profile), _command(profile, console)
    verdict, figures = _verdict(profile), _figures(profile)
    more = _more(profile, saved_as) if saved_as else []
    width = min(console.width, _COLUMNS)
    command_height = sum(-(-line.cell_len // width) for line in command)

    def lay_out(listed: int, *, has_gaps: bool) -> Block:
        blocks = [verdict, figures, _changes(profile, changes, listed), more]
        lines = [line for each in blocks if each for line in [*[Text()] * has_gaps, *each]]
        return lines + [Text()] * (has_gaps and not more)

    def height(lines: Block) -> int:
        return command_height + sum(len(line.wrap(console, width)) for line in lines)

    layouts = [lay_out(len(changes), has_gaps=True)]
    layouts += (lay_out(n, has_gaps=False) for n in range(len(changes), -1, -1))
    for line in next((each for each in layouts if height(each) <= _LINES), layouts[1]):
        console.print(line, width=width, soft_wrap=not console.is_terminal)
    for line in command:
        console.print(line, soft_wrap=True)  # the terminal wraps it, so that it is copied whole


def _verdict(profile: Profile) -> Block:
    words, colour = _VERDICTS[profile.verdict]
    words = "keep your first command" if profile.goes_back else words
    lines = [Text.assemble((f"Verdict: {words}. ", f"bold {colour}"), literal(profile.reason))]
    quoted = (t for t in profile.trials if t.log and t.reason and t.reason in profile.reason)
    if trial := next(quoted, None):
        lines.append(literal(f"The server's own words are in {trial.log}"))
    drift = retune.drift if (retune := profile.provenance.retune) else None
    if drift and drift.is_slowdown:
        lines.append(literal(describe_drift(drift), "yellow"))
    return lines


def _figures(profile: Profile) -> Block:
    def row(name: str, *cells: str) -> str:
        return f"{name:<13}" + "".join(f"{cell:>13}" for cell in cells)

    sides = summary.sides(profile)
    lines = [literal(row("", *summary.figures(profile, sides[0])), "dim")]
    for side in sides:
        text = row(side.role, *summary.figures(profile, side).values())
        lines.append(literal(text, "bold" if side.is_recommended else ""))
    depth = profile.scenario.depth_tokens
    sentences = (
        f"These figures are with {depth} tokens already in the context." * bool(depth),
        summary.at_depth(profile),
        describe_contexts(profile),
        summary.quality_cost(profile),
    )
    return lines + [literal(each) for each in sentences if each]


def _changes(profile: Profile, changes: list[tuple[str, str]], listed: int) -> Block:
    if not changes:
        return []
    since = " since the previous answer" * profile.starts_from_an_answer
    overlap = " (the gains do not multiply)" * (len(changes) > 2)
    width = min(max(len(what) for what, _ in changes), _WIDEST_CHANGE)
    rows = [f"  {what:<{width}}  {gain}".rstrip() for what, gain in changes[:listed]]
    if rest := [what for what, _ in changes[listed:]]:
        rows.append(f"  {'Also ' * bool(listed)}{', '.join(rest)}")
    return [Text(f"What changed{since}, and what it gave{overlap}:", "bold"), *map(literal, rows)]


def _more(profile: Profile, saved_as: str) -> Block:
    front = " and the Pareto front" * (len(profile.pareto) > 1)
    return [literal(f"For details{front}: spectune show {own_words(saved_as)}", "dim")]


def _command(profile: Profile, console: Console) -> Block:
    command = profile.recommended
    if is_a_service(command):
        lines = service_lines(command)
    elif console.is_terminal and command.shell == POSIX:
        lines = _continued(shell_command(command), console.width)
    else:
        lines = [shell_command(command)]
    return [Text(f"{summary.command_heading(profile)}:", "bold"), *map(literal, lines)]


def _continued(line: str, width: int) -> list[str]:
    """Breaks an sh command between flags, with backslashes, so that no value is cut in two."""
    words = _SH_WORD.findall(line)
    if " ".join(words) != line or "$'" in line:  # quoting that is not safe to break
        return [line]
    lines = [""]
    for word, following in zip(words, [*words[1:], "-"], strict=True):
        is_a_flag = word[0] == "-"
        piece = f"{word} {following}" if is_a_flag and following[0] != "-" else word
        follows_a_flag = lines[-1].rpartition(" ")[2][:1] == "-" and not is_a_flag
        if lines[-1] and not follows_a_flag and len(f"{lines[-1]} {piece} \\") > width:
            lines[-1:] = [f"{lines[-1]} \\", " "]
        lines[-1] += f" {word}" if lines[-1] else word
    return lines
