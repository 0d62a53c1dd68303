import io
import re
from dataclasses import replace

import pytest
from rich.console import Console

from tests.rigs.profiles import real_profile
from tuner.cli.answer import show_answer
from tuner.cli.front import Mark, scatter
from tuner.cli.progress import LiveProgress
from tuner.core.config import Drafter
from tuner.core.events import Estimated, TrialFinished, TrialStarted
from tuner.core.measurement import Outcome
from tuner.export.shell import shell_command


def terminal(width):
    return Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None)


@pytest.mark.parametrize("width", [80, 160])
def test_the_answer_has_the_verdict_an_unbroken_command_and_the_front(width):
    profile, console = real_profile(), terminal(width)
    show_answer(console, profile)
    text = console.file.getvalue()
    assert f"Verdict: faster. {profile.speedup.estimate:.2f} times" in text
    assert shell_command(profile.recommended) in text.splitlines()
    assert re.search(r"overall +prefill +generate +first +drafts +VRAM", text)
    assert all(f"#{place + 1}" in text for place in range(len(profile.pareto)))
    assert "Cliff: With no drafter" in text
    assert "\u2026" not in text


def test_names_and_log_lines_stay_text_in_the_live_table():
    trial, console = real_profile().trials[0], terminal(160)
    config = replace(trial.config, drafters=(Drafter("draft-simple", "[bold]x\x1b[2J.gguf"),))
    progress = LiveProgress(console, started=0)
    progress(Estimated(300, 270, 6))
    progress(
        TrialFinished(replace(trial, config=config, outcome=Outcome.CRASHED, reason="[/red]\a"))
    )
    progress(TrialStarted(trial.step, config))
    console.print(progress)
    text = console.file.getvalue()
    assert (text.count(r"[bold]x\x1b[2J"), text.count(r"crashed ([/red]\x07)")) == (2, 1)
    assert "of 5m" in text


def test_the_plot_puts_fast_points_high_and_large_ones_right_without_hiding_any():
    marks = [Mark(300, 20, 1), Mark(500, 40, 2), Mark(500, 40, 13)]
    rows = scatter([*marks, Mark(400, 30, None)], 60, "tok/s", "MiB").plain.splitlines()
    assert re.fullmatch(r" *40.0 tok/s \| {30,}#2#13", rows[0])
    assert re.fullmatch(r" *\| {15,25}\.", rows[4])
    assert re.fullmatch(r" *20.0 tok/s \| #1", rows[8])
