"""The race of whole commands, on a simulated bench."""

from statistics import fmean

import pytest

from benchmarks.questions import contest_of_equals
from benchmarks.simulated import SimulatedBench, make_requests
from tuner.core.config import Config, Drafter
from tuner.core.measurement import Outcome
from tuner.search.budget import Budget
from tuner.search.contest import Contest
from tuner.search.history import Brief
from tuner.search.runner import Runner
from tuner.search.space.choices import Space

A, B, C = Config("a"), Config("b"), Config("c", (Drafter("ngram-mod"),))


def hold(gains, seed=0, budget=None, failing=(), requests=30):
    bench = SimulatedBench(
        seed,
        gain=lambda config, request: gains[config],
        outcome=lambda config: Outcome.CRASHED if config in failing else Outcome.OK,
    )
    brief = Brief(A, make_requests(requests), Budget(budget, 0), Space((), False))
    return Contest.hold(Runner(brief, bench), list(gains)), bench


def test_equals_are_seldom_called_different():
    assert sum(bool(contest_of_equals(seed, 2).standings.fastest) for seed in range(100)) <= 6


@pytest.mark.parametrize("truth", [0.5, 0.85, 1.2, 3])
def test_a_gain_or_a_loss_is_claimed_at_its_size(truth):
    results = [hold({A: 1, B: truth}, seed)[0].standings for seed in range(10)]
    assert {each.fastest for each in results} == {B if truth > 1 else A}
    assert fmean(each.speedup(B).estimate for each in results) == pytest.approx(truth, rel=0.03)
    ratio = results[0].speed(B).tokens_per_second / results[0].speed(A).tokens_per_second
    assert ratio == pytest.approx(results[0].speedup(B).estimate)


def test_two_that_tie_for_the_lead_leave_no_fastest():
    standings = hold({A: 1, B: 2, C: 2})[0].standings
    assert (standings.fastest, standings.leaders) == (None, [B, C])


def test_the_others_are_raced_against_the_first_that_works():
    contest, bench = hold({A: 1, B: 1, C: 2}, failing=[A])
    assert (list(contest.failures), contest.standings.fastest) == ([A], C)
    assert contest.standings.speedup(C).estimate == pytest.approx(2, rel=0.1)
    assert [config for config, _ in bench.launches].count(A) == 1


@pytest.mark.parametrize("requests", [1, 2, 30])
def test_a_stated_budget_is_kept_and_no_launch_repeats_a_request(requests):
    contest, bench = hold({A: 1, C: 2}, budget=60, requests=requests)
    assert (bench.clock <= 60, contest.rounds >= 2) == (True, True)
    assert all(len(sent) == len(set(sent)) for _, sent in bench.launches)
    assert contest.standings.fastest == C
