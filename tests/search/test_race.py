"""The confirmation within whole tunes on the simulated bench."""

import random
from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench, make_requests
from tests.rigs.runs import (
    OFFERS,
    PLAIN,
    gains_by_kind,
    kind_of,
    space_with,
    trials_of,
    tune,
    winner,
)
from tuner.core.config import Config, Drafter
from tuner.core.measurement import Flaw
from tuner.core.profile import Step, Verdict
from tuner.run.retuning.sequel import sequel_to
from tuner.search.baseline import measure_baseline
from tuner.search.budget import Budget
from tuner.search.history import Brief
from tuner.search.lineup import in_racing_order, in_sending_order
from tuner.search.runner import Runner
from tuner.search.study.launching import launch_trial, proof_deadline
from tuner.workload.loading import Workload

ONE_KIND = space_with(OFFERS[:1])


def number_of(request):
    return int(getattr(request, "id", request).split()[1])


def mixed(config, request):
    return (0.6, 1.1, 3)[number_of(request) % 3] if config.drafters else 1


def raced(profile):
    """The requests of each of the finalist's launches."""
    trials = trials_of(profile, Step.CONFIRM)
    return [[s.request for s in t.samples] for t in trials if t.config.drafters]


def spoil(bench, change):
    """`change` gets each measurement of a drafter on requests that the search did not send."""
    measure = bench.measure

    def spoiled(config, requests, *rest):
        measured = measure(config, requests, *rest)
        is_raced = config.drafters and requests and number_of(requests[0]) > 1
        return change(measured) if is_raced else measured

    bench.measure = spoiled
    return bench


def test_a_doubtful_gain_gets_new_prompts_that_the_search_never_saw():
    profile = tune(SimulatedBench(1, mixed), budget=None, space=ONE_KIND)
    anchor = raced(profile)[0][0]
    fresh = [request for launch in raced(profile) for request in launch if request != anchor]
    searched = {s.request for t in trials_of(profile, Step.SEARCH) for s in t.samples}
    assert len(fresh) == len(set(fresh) - searched) > 20


def test_a_large_lead_leaves_the_search_the_time_that_its_race_does_not_need():
    def seconds_kept(gain):
        bench = SimulatedBench(0, gains_by_kind(ngram_mod=gain))
        run = Runner(Brief(PLAIN, make_requests(40), Budget(300, 0), space_with()), bench)
        measure_baseline(run)
        launch_trial(run, Step.SEARCH, Config(PLAIN.model, (Drafter("ngram-mod"),)), 300)
        return 300 - proof_deadline(run)

    assert 2 * seconds_kept(4) < seconds_kept(1.3) <= 0.4 * 300


def test_each_category_weighs_what_it_does_in_the_workload():
    requests = [
        replace(r, category="rare", weight=0.05)
        if number_of(r) % 2
        else replace(r, category="most")
        for r in make_requests(40)
    ]

    def gain(config, request):
        return (1.5, 6)[number_of(request) % 2] if config.drafters else 1

    profile = tune(SimulatedBench(0, gain), requests=requests, space=ONE_KIND)
    race = profile.confirmation
    assert profile.speedup.estimate == pytest.approx(1.55, rel=0.12)  # and 2.4 unweighted
    ratio = race.finalist_speed.tokens_per_second / race.baseline_speed.tokens_per_second
    assert ratio == pytest.approx(profile.speedup.estimate)


def test_late_turns_are_raced_too_and_never_before_earlier_ones():
    pool = [replace(r, group=f"chat {number_of(r) % 2}") for r in make_requests(20)]
    chosen = in_racing_order(pool)[:6]
    sent = [number_of(request) for request in in_sending_order(chosen, pool)]
    assert (max(sent) > 10, set(sent)) == (True, set(map(number_of, chosen)))
    for chat in (0, 1):
        turns = [number for number in sent if number % 2 == chat]
        assert turns == sorted(turns)


def test_when_the_finalist_breaks_replies_in_its_race_the_next_best_is_raced():
    raced, gains = [], {}

    def empty_in_the_first(measured):
        raced.append(kind_of(measured.config))
        samples = tuple(replace(s, flaw=Flaw.EMPTY) for s in measured.samples)
        return replace(measured, samples=samples) if raced[-1] == raced[0] else measured

    def gain(config, request):
        """The n-gram drafter that is tried first is by far the faster."""
        if (kind := kind_of(config)) not in ("ngram-mod", "ngram-simple"):
            return 1
        return gains.setdefault(kind, 1.6 if gains else 3)

    bench = spoil(SimulatedBench(0, gain), empty_in_the_first)
    profile = tune(bench, budget=None)
    assert profile.verdict == Verdict.FASTER
    assert (gains[raced[0]], gains[kind_of(winner(profile))]) == (3, 1.6)
    assert "replies are empty" in profile.reason


@pytest.mark.parametrize(("every", "verdict"), [(1000, Verdict.FASTER), (3, Verdict.KEEP)])
def test_one_refused_request_rules_nothing_out_and_several_do(every, verdict):
    first = []

    def refuse(measured):
        first.append(number_of(measured.samples[-1].request))
        lost = [s for s in measured.samples[1:] if (number_of(s.request) - first[0]) % every == 0]
        kept = tuple(sample for sample in measured.samples if sample not in lost)
        return replace(measured, samples=kept, refusals={s.request: "HTTP 500" for s in lost})

    bench = spoil(SimulatedBench(0, gains_by_kind(ngram_simple=3)), refuse)
    assert tune(bench, budget=None, space=ONE_KIND).verdict is verdict


@pytest.mark.parametrize("budget", [300, 900, None])
def test_an_unconfirmed_race_goes_on_where_it_stopped(budget):
    def run(seed, **more):
        requests = random.Random(seed).sample(make_requests(400), 72)
        bench = SimulatedBench(seed, mixed, load_seconds=12)
        return tune(bench, requests=requests, space=ONE_KIND, **more), bench, requests

    runs = ((seed, *run(seed)) for seed in range(40))
    seed, first, _, requests = next(
        each for each in runs if each[1].finalist and each[1].confirmation
    )
    assert "settle it, run `spectune retune simulated --budget 5m`." in first.reason
    workload = Workload("w", 72, "", tuple(requests), (), ())
    second, bench, _ = run(
        seed, budget=budget, sequel=sequel_to(first, workload, is_unchanged=True)
    )
    assert second.confirmation.pairs > first.confirmation.pairs
    assert second.confirmation.requests > first.confirmation.requests + 10
    assert {config for config, _ in bench.launches[:3]} == {first.baseline.config, first.finalist}
    before = {request for launch in raced(first) for request in launch}
    assert len(before & set(raced(second)[len(raced(first))])) == 1  # the anchor


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_tiny_workload_is_raced_whole_and_the_verdict_says_how_little_that_is(number):
    bench = SimulatedBench(0, gains_by_kind(ngram_simple=3))
    profile = tune(bench, requests=make_requests(number), space=ONE_KIND)
    assert (profile.verdict, profile.confirmation.requests) == (Verdict.FASTER, number)
    assert f"from only {number} prompt" in profile.reason
