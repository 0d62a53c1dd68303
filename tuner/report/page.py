"""The HTML report: one file, which loads nothing."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files

import jinja2
from markupsafe import Markup

from tuner.core import units, wording
from tuner.core.command import Command
from tuner.core.profile import Profile, Step, Trial
from tuner.export.picks import command_of
from tuner.export.sharing import describe_left_out, for_sharing
from tuner.export.shell import shared_command, words_for
from tuner.report import charts, summary
from tuner.report.history import history_plot, revisions

_MOST_BYTES = 300_000
_FEWEST_TRIALS = 20


def html_report(profile: Profile, history: Sequence[Profile] = ()) -> str:
    """Render the report. `history` is the saved revisions of the profile's name, oldest first."""
    runs = revisions(profile, history)
    profile = for_sharing(profile)
    template = _environment().get_template("report.html")
    script = files(__package__).joinpath("templates/report.js").read_text("ascii")
    parts = {
        "profile": profile,
        "script": Markup(script),
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "runs": runs,
        "history_plot": history_plot(runs) if len(runs) > 1 else None,
    }
    listed = len(profile.trials)
    while True:
        shown = replace(profile, trials=_most_telling(profile, listed))
        page = template.render(
            parts,
            trials=shown.trials,
            front_plot=charts.front_plot(shown),
            depth_plot=charts.depth_plot(shown),
            layer_plots=charts.layer_plots(shown),
            draft_plots=charts.draft_plots(shown),
        )
        # In ASCII, it survives any console's encoding on its way to a file.
        page = page.encode("ascii", "xmlcharrefreplace").decode()
        if len(page) < _MOST_BYTES or listed <= _FEWEST_TRIALS:
            return page
        listed = int(listed * 0.9 * _MOST_BYTES / len(page))


def _most_telling(profile: Profile, number: int) -> list[Trial]:
    """Choose `number` trials to show, in their order, dropping the search's slowest first."""
    front = {point.trial for point in profile.pareto}

    def rank(trial: Trial) -> tuple[bool, float]:
        is_spare = trial.step is Step.SEARCH and trial.number not in front
        return is_spare, -trial.speed.tokens_per_second if trial.speed else 0

    ranked = sorted(profile.trials, key=rank)
    return sorted(ranked[:number], key=lambda trial: trial.number)


def _pieces(command: Command) -> list[str]:
    """The command, cut before each flag so that a line never breaks inside one."""
    return re.split(r" (?=--?[A-Za-z])", shared_command(command))


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else wording.printable(str(value))


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(
        summary=summary,
        units=units,
        wording=wording,
        command_of=command_of,
        describe_left_out=describe_left_out,
        pieces=_pieces,
        words_for=words_for,
    )
    return environment
