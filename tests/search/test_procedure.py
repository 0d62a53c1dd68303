"""Baseline, search, confirmation and verdict together, on the simulated bench."""

import math
from dataclasses import replace

import optuna
import pytest

from benchmarks.simulated import SimulatedBench, make_requests
from tests.rigs.runs import (
    PLAIN,
    gains_by_kind,
    interrupt_at,
    kind_of,
    trials_of,
    tune,
    winner,
)
from tuner import MeasurementError
from tuner.core.config import Drafter
from tuner.core.events import Estimated
from tuner.core.measurement import Outcome
from tuner.core.profile import Speedup, Step, Verdict
from tuner.search.study.ledger import Ledger

MOD_WINS = gains_by_kind(ngram_simple=1.2, ngram_mod=1.6, draft_simple=0.5)
WITH_DRAFT = replace(PLAIN, drafters=(Drafter("draft-simple", "small.gguf", n_max=12),))


def test_a_real_gain_is_found_and_reported_from_the_confirmation():
    profile = tune(SimulatedBench(gain=MOD_WINS))
    assert (profile.verdict, kind_of(winner(profile))) == (Verdict.FASTER, "ngram-mod")
    assert profile.speedup == profile.confirmation.speedup
    assert 1.35 < profile.speedup.low < 1.6 < profile.speedup.high < 1.85


def test_the_confirmation_alternates_fresh_launches_on_unseen_requests():
    bench = SimulatedBench(gain=MOD_WINS)
    profile = tune(bench, budget=600)
    searched = len(profile.trials) - len(trials_of(profile, Step.CONFIRM))
    seen = {request for _, requests in bench.launches[:searched] for request in requests}
    configs, batches = zip(*bench.launches[searched:], strict=True)
    assert "".join("A" if config == PLAIN else "B" for config in configs) == "ABBA"
    assert (set(batches[0]) < set(batches[1]), set(batches[3]) < set(batches[2])) == (True, True)
    assert len({batch[0] for batch in batches}) == 1
    fresh = [request for batch in batches[1:3] for request in batch[1:]]
    assert len(fresh) == len(set(fresh)) == 8
    assert not seen & {batches[0][0], *fresh}


def test_the_study_climbs_beyond_its_starting_points():
    def gain(config, request):
        if kind_of(config) != "ngram-simple":
            return 1
        return max(2.5 - abs(math.log(config.drafters[0].n_max / 224)), 1)

    bench = SimulatedBench(gain=gain, launch_noise=0.01, tokens_per_second=300)
    assert gain(winner(tune(bench)), None) > 2.3  # the best start has 1.94


@pytest.mark.parametrize("budget", [45, 120, 300])
@pytest.mark.parametrize(("load_seconds", "tokens_per_second"), [(1, 30), (8, 12), (3, 90)])
def test_a_stated_budget_holds(budget, load_seconds, tokens_per_second):
    bench = SimulatedBench(
        budget, MOD_WINS, load_seconds=load_seconds, tokens_per_second=tokens_per_second
    )
    tune(bench, budget=budget)
    assert bench.clock <= budget * 1.05


def test_an_automatic_budget_is_up_to_twelve_launches_and_a_confirmation_as_estimated():
    events, bench = [], SimulatedBench(gain=gains_by_kind(ngram_mod=1.2))
    profile = tune(bench, budget=None, on_event=events.append)
    (estimate,) = (event for event in events if isinstance(event, Estimated))
    assert (2 < len(trials_of(profile, Step.SEARCH)) <= 12, profile.verdict) == (True, "faster")
    assert 0.5 < bench.clock / estimate.total_seconds < 1.1


def test_an_automatic_budget_confirms_within_the_hour_on_a_slow_machine():
    bench = SimulatedBench(gain=MOD_WINS, load_seconds=30, tokens_per_second=3)
    assert tune(bench, budget=None).verdict is Verdict.FASTER
    assert bench.clock <= 3600


def test_when_everything_is_slower_the_baseline_is_kept_without_a_race():
    losers = gains_by_kind(ngram_simple=0.8, ngram_mod=0.8, draft_simple=0.5)
    profile = tune(SimulatedBench(gain=losers))
    assert (profile.verdict, winner(profile)) == (Verdict.KEEP, PLAIN)
    assert (profile.speedup, trials_of(profile, Step.CONFIRM)) == (Speedup(1, 1, 1), [])


def test_a_finalist_that_wins_only_on_the_searchs_prompts_is_shown_and_not_recommended():
    def gain(config, request):
        return (2 if int(request.id.split()[1]) <= 6 else 0.8) if config.drafters else 1

    profile = tune(SimulatedBench(gain=gain))
    assert (profile.verdict, winner(profile)) == (Verdict.KEEP, PLAIN)
    assert profile.confirmation.speedup.estimate < 1
    assert "interval" in profile.reason


def test_a_harmful_drafter_is_dropped():
    bench = SimulatedBench(gain=gains_by_kind(draft_simple=0.5, ngram_mod=1.01), launch_noise=0)
    profile = tune(bench, baseline=WITH_DRAFT, budget=600)
    assert (profile.verdict, winner(profile).guesser) == (Verdict.FASTER, None)


def test_a_drafter_that_hardly_drafted_cannot_win_by_luck_and_the_verdict_says_so():
    profile = tune(SimulatedBench(gain=MOD_WINS, acceptance=0.01))
    assert (profile.verdict, [point.config for point in profile.pareto]) == (Verdict.KEEP, [PLAIN])
    assert "drafted too little" in profile.reason


def test_when_every_other_config_fails_the_verdict_says_so():
    bench = SimulatedBench(outcome=lambda c: Outcome.CRASHED if c.drafters else Outcome.OK)
    assert "failed (the first: the server exited with a simulated crashed)" in tune(bench).reason
    assert len(bench.launches) <= 1 + 8


@pytest.mark.parametrize("budget", range(130, 200, 30))
def test_time_kept_for_a_confirmation_that_cannot_fit_goes_to_the_search(budget):
    bench = SimulatedBench(gain=gains_by_kind(ngram_simple=1.3))
    profile = tune(bench, budget=budget)
    assert trials_of(profile, Step.CONFIRM) or bench.clock > 0.8 * budget


def test_failed_trials_are_recorded_with_no_value_and_never_win():
    def outcome(config):
        return Outcome.CRASHED if kind_of(config) == "ngram-mod" else Outcome.OK

    study = optuna.create_study()
    profile = tune(
        SimulatedBench(gain=MOD_WINS, outcome=outcome), ledger=lambda _: Ledger(study, 0)
    )
    assert kind_of(winner(profile)) == "ngram-simple"
    failed = [trial for trial in study.trials if trial.user_attrs["outcome"] == "crashed"]
    assert failed
    assert {(t.value, t.state.name, t.constraints["fails"]) for t in failed} == {(None, "FAIL", 1)}


def test_a_finalist_that_fails_when_run_again_is_not_recommended_or_on_the_front():
    bench = SimulatedBench(gain=MOD_WINS)
    bench.outcome = lambda config: (
        Outcome.CRASHED if config.drafters and config in dict(bench.launches) else Outcome.OK
    )
    profile = tune(bench, budget=None)
    assert (profile.verdict, winner(profile)) == (Verdict.KEEP, PLAIN)
    assert profile.trials[-1].config not in [point.config for point in profile.pareto]


def test_a_baseline_that_never_starts_is_fixed():
    def outcome(config):
        return Outcome.OUT_OF_MEMORY if kind_of(config) == "draft-simple" else Outcome.OK

    profile = tune(SimulatedBench(gain=MOD_WINS, outcome=outcome), baseline=WITH_DRAFT)
    assert (profile.verdict, kind_of(winner(profile))) == (Verdict.FIXED, "ngram-mod")
    assert profile.speedup is None
    assert "out_of_memory" in profile.reason


def test_one_fault_does_not_condemn_the_baseline():
    bench = SimulatedBench(gain=MOD_WINS)
    bench.outcome = lambda config: Outcome.OK if bench.launches else Outcome.CRASHED
    assert tune(bench).verdict is Verdict.FASTER


def test_when_nothing_works_it_soon_gives_up_and_the_first_error_is_quoted():
    bench = SimulatedBench(outcome=lambda config: Outcome.CRASHED)
    with pytest.raises(MeasurementError, match="simulated crashed"):
        tune(bench)
    assert len(bench.launches) == 3


def test_a_budget_too_short_for_one_request_says_so():
    with pytest.raises(MeasurementError, match="longer --budget"):
        tune(SimulatedBench(), budget=2)


def test_without_time_to_confirm_the_best_is_unconfirmed_and_the_advised_budget_is_enough():
    profile = tune(SimulatedBench(gain=MOD_WINS, load_seconds=5), budget=60)
    assert (profile.verdict, profile.speedup) == (Verdict.UNCONFIRMED, None)
    assert winner(profile).ngram
    minutes = int(profile.reason.rpartition("--budget ")[2].partition("m")[0])
    again = tune(SimulatedBench(gain=MOD_WINS, load_seconds=5), budget=60 * minutes)
    assert again.verdict is Verdict.FASTER


@pytest.mark.parametrize(("launch", "kind"), [(2, "none"), (8, "ngram-mod")])
def test_an_interrupt_gives_the_best_so_far(launch, kind):
    profile = tune(SimulatedBench(gain=MOD_WINS), on_event=interrupt_at(launch))
    assert (profile.verdict, kind_of(winner(profile))) == (Verdict.UNCONFIRMED, kind)


@pytest.mark.parametrize("requests", [1, 2, 5])
def test_a_tiny_workload_is_confirmed_with_a_warning(requests):
    profile = tune(SimulatedBench(gain=MOD_WINS), requests=make_requests(requests), budget=None)
    assert profile.verdict is Verdict.FASTER
    assert any("says little about other prompts" in note for note in profile.notes)


def test_the_front_holds_the_answer_and_undominated_trials():
    class Varied(SimulatedBench):
        def measure(self, *arguments):
            measured = super().measure(*arguments)
            return replace(measured, peak_ram_bytes=measured.peak_ram_bytes + len(self.launches))

    profile = tune(Varied(gain=MOD_WINS, launch_noise=0))
    timed = trials_of(profile, Step.BASELINE, Step.SEARCH)
    trials = [trial for trial in timed if trial.outcome is Outcome.OK and not trial.excluded]
    undominated = [
        trial.number
        for trial in trials
        if not any(
            other.ram_bytes < trial.ram_bytes
            and other.speed.tokens_per_second >= trial.speed.tokens_per_second
            for other in trials
        )
    ]
    assert len(trials) > len(undominated) > 1
    (chosen,) = (trial.number for trial in trials if trial.config == winner(profile))
    assert {point.trial for point in profile.pareto} - {chosen} <= set(undominated)
    assert [profile.pareto[0].trial, profile.pareto[-1].trial] == [chosen, undominated[0]]


def test_a_category_that_gets_slower_is_named_in_the_verdict():
    def gain(config, request):
        return {"code": 4, "prose": 0.8}[request.category] if config.drafters else 1

    mixed = [replace(r, category=("code", "prose")[n % 2]) for n, r in enumerate(make_requests(40))]
    profile = tune(SimulatedBench(gain=gain), budget=600, requests=mixed)
    gains = {each.category: each.speedup for each in profile.confirmation.categories}
    assert gains == {"code": pytest.approx(4, rel=0.1), "prose": pytest.approx(0.8, rel=0.1)}
    assert "slower on prose" in profile.reason


def test_a_machine_too_noisy_to_decide_on_is_reported_as_such():
    benches = (SimulatedBench(seed, gains_by_kind(), launch_noise=0.3) for seed in range(4))
    profiles = [tune(bench, budget=400) for bench in benches]
    kept = [each for each in profiles if each.verdict is Verdict.KEEP and each.confirmation]
    assert kept
    for each in kept:
        assert ("too noisy to decide" in each.reason) == (each.confirmation.launch_noise > 0.1)
    assert any("too noisy to decide" in each.reason for each in kept)


def test_requests_with_tools_are_never_cut():
    bench = SimulatedBench(gain=MOD_WINS, tokens_per_second=5)
    requests = [replace(r, body={**r.body, "tools": ["ls"]}) for r in make_requests(40)]
    profile = tune(bench, requests=requests)
    assert not any("replies are cut" in note for note in profile.notes)
    assert min(s.generated_tokens for trial in profile.trials for s in trial.samples) >= 64


def test_a_lucky_launch_does_not_push_the_recommendation_off_the_front():
    """The baseline is kept, though a drafter seemed both faster and smaller in the search."""

    def gain(config, request):
        return (2 if int(request.id.split()[1]) <= 6 else 0.8) if config.drafters else 1

    class Smaller(SimulatedBench):
        def measure(self, config, *rest):
            return replace(super().measure(config, *rest), peak_ram_bytes=9 - config.complexity)

    profile = tune(Smaller(gain=gain))
    assert profile.confirmation.finalist != winner(profile) == PLAIN
    assert [point.config for point in profile.pareto] == [PLAIN]
