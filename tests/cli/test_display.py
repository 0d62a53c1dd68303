import io
import ntpath
import re
import shlex
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from rich.console import Console

from benchmarks.simulated import SimulatedBench
from tests.rigs.cards import Cards
from tests.rigs.processes import eventually
from tests.rigs.profiles import real_profile
from tests.rigs.runs import OFFERS, tune
from tuner.cli import progress as module
from tuner.cli.answer import show_answer
from tuner.cli.details import show_details
from tuner.cli.front import Mark, scatter
from tuner.cli.progress import Progress, open_progress
from tuner.core.config import Drafter, Placement
from tuner.core.events import Estimated, Leading, Proposed, TrialFinished, TrialStarted, Working
from tuner.core.measurement import Outcome, Sample
from tuner.core.profile import Finding, Speedup, Step
from tuner.core.provenance import BuildPrint, Retune
from tuner.core.timing import by_request, speed_of
from tuner.core.wishes import Wishes
from tuner.core.wording import rate
from tuner.export.shell import shell_command
from tuner.llama.flags import with_argv
from tuner.run.retuning.rival import against_the_first
from tuner.store.encoding import without_home


def terminal(width=80):
    return Console(file=io.StringIO(), width=width, force_terminal=True, color_system=None)


def shown(show, profile, width=80):
    show(console := terminal(width), profile)
    return console.file.getvalue()


def pasted(text):
    """The words that sh would read from the screen's last lines."""
    return shlex.split(text.rpartition("Command:\n")[2].replace("\\\n", ""))


def height(text):
    return sum(max(-(-len(line) // 80), 1) for line in text.splitlines())


@pytest.mark.parametrize("width", [80, 160])
def test_the_answer_has_the_verdict_one_speed_for_the_winner_and_last_the_command(width):
    profile = real_profile()
    text = shown(show_answer, profile, width)
    assert f"Verdict: faster. {profile.speedup.estimate:.2f} times" in text
    assert re.search(r"Generation +Prefill +First token +Per request +VRAM", text)
    generation = rate(profile.confirmation.finalist_speed.generation_tokens_per_second)
    assert re.search(rf"^After +{generation} tok/s", text, re.MULTILINE)
    assert pasted(text) == profile.recommended.argv
    assert height(text) < 24


def test_a_long_command_and_many_changes_still_fit_the_screen():
    profile = real_profile()
    findings = [Finding(f"--flag-{n} on", True, "", 2 - n / 10, n % 2) for n in range(9)]
    command = with_argv(profile.recommended, [*profile.recommended.argv[:1], "-m", "x" * 600])
    text = shown(show_answer, replace(profile, findings=findings, recommended=command))
    assert height(text) < 24
    assert re.search(r"--flag-0 on +2.00x, predicted\n +--flag-1 on +1.90x, measured", text)
    assert all(finding.what in " ".join(text.split()) for finding in findings)


def test_a_command_is_broken_only_between_its_flags():
    profile = real_profile()
    words = ["/s", *(w for n in range(12) for w in (f"--flag-{n}", f'it\'s -a "b" {n}', "-x"))]
    text = shown(show_answer, replace(profile, recommended=with_argv(profile.recommended, words)))
    assert pasted(text) == words
    assert max(map(len, text.splitlines())) <= 80
    assert not re.search(r"--flag-\d+ \\\n", text)


def test_each_change_is_shown_with_its_own_gain():
    text = shown(show_answer, Cards(gains={"ngram-simple": 1.2}).tune(offers=OFFERS[:1]))
    assert re.search(r"-ngl \d+ +[12]\.\d+x, \w+\n +drafter ngram-simple +1\.[12]\dx", text)
    assert "No quality is lost" in text


def test_a_command_that_is_kept_shows_no_change():
    bench = SimulatedBench(gain=lambda config, request: 0.9 if config.drafters else 1)
    profile = tune(bench, budget=None)
    text = shown(show_answer, profile)
    assert ("keep what you have" in text, "What changed" in text) == (True, False)


def test_the_details_have_the_front_and_the_cliff_but_no_plot_of_one_point():
    profile = real_profile()
    text = shown(show_details, profile)
    assert all(f"#{place + 1}" in text for place in range(len(profile.pareto)))
    assert ("Cliff: With no drafter" in text, "\u2026" in text) == (True, False)
    assert "Pareto" not in shown(show_details, replace(profile, pareto=profile.pareto[:1]))


def test_a_run_shows_what_it_tries_and_why_its_best_command_and_the_time_left():
    profile, console = real_profile(), terminal(400)
    progress = Progress(console, time.monotonic(), is_live=True)
    progress(Estimated(900, 870, 6))
    progress(Leading(profile.recommended, 1.5, False))
    progress(Proposed(1.2, 600))
    progress(TrialStarted(Step.SEARCH, profile.baseline.config))
    console.print(progress)
    assert [line.strip() for line in console.file.getvalue().splitlines()[2:]] == [
        "Trying no drafter",
        "Why: it is predicted to be 1.20 times as fast as the best so far",
        "Best so far, 1.50 times as fast as the baseline, not confirmed yet:",
        shell_command(profile.recommended),
    ]
    assert "about 10m left" in console.file.getvalue()


def test_a_log_is_not_left_silent(monkeypatch):
    monkeypatch.setattr(module, "_MOST_SILENT_SECONDS", 0.5)
    console = Console(file=io.StringIO())
    with open_progress(console, time.monotonic()) as tell:
        tell(Working("Loading the model", "to see"))
        assert eventually(lambda: "Still     Loading the model" in console.file.getvalue())


def test_names_and_log_lines_stay_text_while_it_runs():
    trial, console = real_profile().trials[0], terminal(160)
    config = replace(trial.config, drafters=(Drafter("draft-simple", "[bold]x\x1b[2J.gguf"),))
    progress = Progress(console, started=0, is_live=True)
    progress(
        TrialFinished(replace(trial, config=config, outcome=Outcome.CRASHED, reason="[/red]\a"))
    )
    progress(TrialStarted(trial.step, config))
    console.print(progress)
    text = console.file.getvalue()
    assert (text.count(r"[bold]x\x1b[2J"), text.count(r"crashed ([/red]\x07)")) == (2, 1)


@pytest.mark.parametrize(
    ("version", "package", "name"),
    [
        ("9222 (9a532ae)", None, "b9222"),
        ("0.4.1 (build 10612, commit 9a532ae)", None, "b10612"),
        ("1 (3c585b3)", 9222, "b9222"),
        ("1 (3c585b3)", None, "commit 3c585b3"),
    ],
)
def test_a_build_is_called_by_its_number(version, package, name):
    assert BuildPrint(version, "", {}, None, package).label == name


def test_the_plot_puts_fast_points_high_and_large_ones_right_without_hiding_any():
    marks = [Mark(300, 20, 1), Mark(500, 40, 2), Mark(500, 40, 13)]
    rows = scatter(marks, 60, "%", "MiB").plain.splitlines()
    assert re.fullmatch(r" *40 % \| {30,}#2#13", rows[0])
    assert re.fullmatch(r" *20 % \| #1", rows[8])


def test_a_fix_is_credited_to_the_layers_and_not_to_a_drafter_that_came_along():
    profile = Cards(own=Placement(41), gains={"ngram-simple": 1.5}).tune(offers=OFFERS[:1])
    text = shown(show_answer, profile)
    assert re.search(r"Verdict: fixed.*Before +failed.*gave:\n +-ngl \d+ +to fit", text, re.DOTALL)
    assert not re.search("all of the gain|the only change", text)


def test_a_first_command_that_has_become_the_faster_is_shown_with_its_speed():
    tuned = real_profile()
    race = replace(tuned.confirmation, speedup=Speedup(0.7, 0.6, 0.8), requests=12)
    provenance = replace(tuned.provenance, retune=Retune([], None, None, tuned.baseline))
    retuned = replace(tuned, baseline=tuned.recommended, first_race=race, provenance=provenance)
    first = SimpleNamespace(baseline=tuned.baseline.config, command=lambda *_: tuned.baseline)
    text = shown(show_answer, against_the_first(retuned, first, Wishes()))
    generation = rate(race.baseline_speed.generation_tokens_per_second)
    assert re.search(rf"keep your first command.*First command +{generation} ", text, re.DOTALL)
    assert "failed" not in text


def test_the_home_folder_is_hidden_in_any_spelling_that_windows_takes(monkeypatch):
    monkeypatch.setattr("tuner.store.encoding.os", SimpleNamespace(path=ntpath, sep="\\"))
    monkeypatch.setenv("USERPROFILE", r"C:\Users\Alice")
    assert without_home([r"c:\users\alice\m", "C:/Users/Alice/m"]) == [r"~\m", "~/m"]


def test_the_request_that_every_launch_repeats_counts_once_in_the_generation_speed():
    def sample(request, seconds):
        return Sample(request, seconds + 1, 100, 1, 101, seconds)

    launches = [[sample("anchor", 8), sample(f"new {n}", 1)] for n in range(2)]
    speed = speed_of(launches, by_request([each for launch in launches for each in launch]))
    assert speed.generation_tokens_per_second == pytest.approx(300 / (8 + 1 + 1))
