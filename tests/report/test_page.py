import re
from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.profiles import provenance, real_profile
from tests.rigs.results import full_profile
from tests.rigs.runs import gains_by_kind, interrupt_at, tune
from tuner.core.command import CMD, POSIX, POWERSHELL, Changes
from tuner.core.config import Config, Drafter, Placement
from tuner.core.measurement import Outcome
from tuner.core.profile import Step
from tuner.core.provenance import Retune
from tuner.report.charts import draft_plots, front_plot, layer_plots
from tuner.report.history import history_plot, revisions
from tuner.report.markdown import markdown_report
from tuner.report.page import html_report
from tuner.report.plot import Level


def sections(page):
    return re.findall(r'<(?:header|section) id="(\w+)"', page)


def section(page, name):
    return re.search(rf'<section id="{name}".*?</section>', page, re.DOTALL)[0]


def test_the_verdict_and_the_command_come_first_and_every_table_follows():
    profile = full_profile()
    page = html_report(profile)
    assert sections(page) == [
        *("verdict", "front", "layers", "depths", "drafts"),
        *("categories", "quants", "trials", "setting"),
    ]
    assert section(page, "trials").count("<tr") == len(profile.trials) + 1
    assert "<b>out of memory</b>" in section(page, "trials")
    assert all(text in section(page, "quants") for text in ("0.3125", "81.0%", "+10.0%", "lossy"))
    assert "2.25&times;" in section(page, "categories")
    assert "9222" in section(page, "setting")


def test_a_profile_gets_only_the_sections_that_it_can_fill():
    page = html_report(real_profile())
    assert sections(page) == ["verdict", "front", "layers", "trials", "setting"]
    assert "<small>simgpu: allocating 1.12 MiB failed" in section(page, "trials")


def needs_a_drafter(config):
    return Outcome.OK if config.drafters else Outcome.CRASHED


@pytest.mark.parametrize(
    ("verdict", "bench", "headline"),
    [
        ("faster", {"gain": gains_by_kind(ngram_mod=2)}, "as fast"),
        ("keep", {"launch_noise": 0}, "Keep what you have"),
        ("fixed", {"outcome": needs_a_drafter}, "A command that works"),
        ("unconfirmed", {"gain": gains_by_kind(ngram_mod=2)}, "Not confirmed"),
    ],
)
def test_every_verdict_is_reported_without_a_gpu(verdict, bench, headline):
    stop = interrupt_at(5 if verdict == "unconfirmed" else None)
    profile = tune(SimulatedBench(**bench), on_event=stop)
    assert profile.verdict == verdict
    page, text = html_report(profile), markdown_report(profile)
    assert re.search(f"<h1>.*{headline}</h1>", page)
    assert headline in text.splitlines()[0]
    assert ("Speed against RAM" in page) == (len(profile.pareto) > 1)
    assert "layers" not in sections(page)
    assert ("no speed-up is claimed" in page) == (profile.confirmation is None)
    assert not re.search(r"\bNone\b|\bnan\b", page + text)


def test_a_profile_whose_memory_is_unknown_has_a_front_but_no_plot_of_it():
    profile, unknown = real_profile(), {"vram_bytes": None, "ram_bytes": None}
    profile = replace(
        profile,
        trials=[replace(trial, **unknown) for trial in profile.trials],
        pareto=[replace(point, **unknown) for point in profile.pareto],
    )
    front = section(html_report(profile), "front")
    assert ("<svg" in front, front.count('type="radio"')) == (False, len(profile.pareto))


def with_trials(number):
    profile = full_profile()
    first, trials = profile.trials[1], list(profile.trials)
    while (n := len(trials) + 1) <= number:
        drafter = Drafter("draft-simple", f"/m/Qwen3-0.6B-Q{n % 5}_K_M.gguf", None, n % 64, 1, 0.75)
        trial = replace(
            first,
            number=n,
            step=Step.SEARCH,
            config=replace(first.config, drafters=(drafter,), placement=Placement(n % 41)),
            speed=replace(first.speed, tokens_per_second=10 + n * 7 % 90),
            vram_bytes=(1000 + n * 13 % 4000) << 20,
        )
        reason = "ggml_backend_cuda_buffer_type_alloc_buffer: " + "out of memory " * 25
        trials.append(trial if n % 4 else replace(trial, outcome=Outcome.CRASHED, reason=reason))
    return replace(profile, trials=trials)


def test_300_trials_are_all_listed_in_under_300_kb():
    page = html_report(with_trials(300))
    assert len(page.encode()) < 300_000
    assert section(page, "trials").count("<tr") == 301


def test_far_more_trials_stay_under_300_kb_and_the_page_says_what_it_left_out():
    page = html_report(with_trials(1500))
    assert len(page.encode()) < 300_000
    listed = section(page, "trials").count("<tr") - 1
    assert f"it lists {listed} of the 1500 trials" in page
    assert listed >= 100


def test_the_front_is_plotted_with_fast_points_high_and_large_ones_right():
    plot = front_plot(real_profile())
    places = [(float(plot.left(dot.x)), float(plot.top(dot.y))) for dot in plot.choices]
    lefts, tops = zip(*places, strict=True)
    assert list(lefts) == sorted(set(lefts), reverse=True)
    assert list(tops) == sorted(set(tops))
    assert all(0 < place < 100 for place in lefts + tops)


def test_the_cliff_is_marked_where_launches_began_to_fail():
    profile = real_profile()
    (plot,) = layer_plots(profile)
    series = next(each for each in plot.series if each.name == "no drafter")
    assert plot.cliffs == [profile.cliffs[0].first_bad.gpu_layers]
    assert min(dot.x for dot in series.dots if dot.shape == "cross") == plot.cliffs[0]
    assert series.line[-1].x == profile.cliffs[0].last_good_ngl


def test_experts_kept_in_ram_get_the_layer_plot_when_only_they_move():
    def moved(placement):
        return placement and Placement(99, 20 - placement.gpu_layers)

    profile = real_profile()
    cliff = profile.cliffs[0]
    profile = replace(
        profile,
        trials=[
            replace(t, config=replace(t.config, placement=moved(t.config.placement)))
            for t in profile.trials
        ],
        cliffs=[replace(cliff, last_good=moved(cliff.last_good), first_bad=moved(cliff.first_bad))],
    )
    (plot,) = layer_plots(profile)
    assert ("-ncmoe" in plot.x.title, plot.cliffs) == (True, [20 - cliff.first_bad.gpu_layers])


def test_each_drafter_has_a_plot_on_one_scale_with_a_line_through_its_best():
    timed = (
        ("ngram-mod", 4, 50),
        ("ngram-mod", 8, 60),
        ("ngram-mod", 8, 70),
        ("ngram-map-k", 4, 9),
    )
    timed += (("ngram-simple", 4, 500), ("ngram-simple", 8, 400))
    plots = draft_plots(with_drafters(*(((Drafter(k, n_max=n),), speed) for k, n, speed in timed)))
    assert {plot.title.split(",")[0] for plot in plots} == {"ngram-mod", "ngram-simple"}
    assert len({plot.y.high for plot in plots}) == 1
    for series in (series for plot in plots for series in plot.series):
        for best in series.line:
            assert best.y == max(dot.y for dot in series.dots if dot.x == best.x)


def test_a_cliff_is_drawn_only_for_the_file_and_the_drafter_that_fell_off_it():
    profile = real_profile()
    cliff, best = profile.cliffs[0], profile.trials[1]
    small = replace(best.config, model="/m/small.gguf", quant="Q2_K", drafters=())
    extra = [replace(best, config=replace(small, placement=Placement(n))) for n in (1, 99)]
    own, other = layer_plots(replace(profile, trials=[*profile.trials, *extra], cliffs=[cliff]))
    assert (other.title.endswith("on Q2_K"), other.cliffs) == (True, [])
    assert [series.name for series in own.series if series.cliffs] == ["no drafter"]


def with_drafters(*timed):
    """The real profile, and trials of a quant: each has its drafters and its speed."""
    profile = real_profile()
    first = next(trial for trial in profile.trials if trial.outcome is Outcome.OK)
    extra = [
        replace(
            first,
            step=Step.SEARCH,
            config=Config("/m/small.gguf", drafters, quant="Q4_0"),
            speed=replace(first.speed, tokens_per_second=speed),
        )
        for drafters, speed in timed
    ]
    return replace(profile, trials=[first, *extra])


def test_a_drafter_is_not_credited_with_its_quants_gain():
    drafting = (((Drafter("ngram-mod", n_max=n),), 8500) for n in (4, 8))
    (plot,) = draft_plots(with_drafters(((), 9000), *drafting))
    assert (plot.title, plot.level) == ("ngram-mod, on Q4_0", Level("no drafter", 9000))


def test_a_stack_is_plotted_by_the_length_that_was_varied():
    stacks = [(Drafter("ngram-mod", n_max=64), Drafter("draft-mtp", n_max=n)) for n in (2, 5)]
    (plot,) = draft_plots(with_drafters(*zip(stacks, (50, 70), strict=True)))
    assert plot.x.title == "draft length of draft-mtp"
    assert [(dot.x, dot.y) for dot in plot.series[0].line] == [(2, 50), (5, 70)]


def test_both_reports_say_beside_the_verdict_what_another_quant_costs_even_after_a_retune():
    profile = full_profile()
    tuned = replace(profile.recommended, config=Config(profile.quants[1].path, quant="Q2_K"))
    retune = Retune([], None, None, profile.baseline)
    again = {"baseline": tuned, "provenance": replace(profile.provenance, retune=retune)}
    cost = "(quant Q2_K): KL divergence 0.312 (limit 0.08), and the top"
    for each in (replace(profile, recommended=tuned), replace(profile, recommended=tuned, **again)):
        assert cost in html_report(each).partition("</header>")[0]
        assert cost in markdown_report(each).splitlines()[2]
    assert "Quality loss" not in html_report(profile) + markdown_report(profile)


@pytest.mark.parametrize("shell", [POSIX, CMD, POWERSHELL])
def test_new_flags_are_marked_in_any_shells_quoting(shell):
    profile, added = real_profile(), [["-md", "C:\\my models\\a.gguf"], ["-ngld", "-1"]]
    command = replace(profile.recommended, argv=["server", *added[0], *added[1]], shell=shell)
    page = html_report(replace(profile, recommended=command, changes=Changes([], added)))
    assert page.count('<span class="new">') == 2


def history_of(*builds):
    return [
        replace(real_profile(), created=f"2026-01-0{day}", provenance=provenance(build, "a PC"))
        for day, build in enumerate(builds, 1)
    ]


def test_the_history_runs_up_to_the_profile_and_names_what_else_changed():
    history = history_of("b7423", "b8646", "b9222")
    history[1] = replace(history[1], workload=replace(history[1].workload, digest="other"))
    runs = revisions(history[1], history)
    assert [run.changed for run in runs] == [[], ["workload"]]
    assert [name for _, name in sorted(history_plot(runs).x.ticks)] == ["b7423", "b8646"]
    assert "new workload" in section(html_report(history[1], history), "history")


def test_a_profile_from_elsewhere_does_not_borrow_the_history_of_its_name():
    assert "history" not in sections(html_report(real_profile(), history_of("1", "2")))
