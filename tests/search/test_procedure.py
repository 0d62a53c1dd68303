"""Baseline, search, confirmation and verdict together, on the simulated bench."""

import itertools
import math
from dataclasses import replace

import optuna
import pytest

from benchmarks.simulated import SimulatedBench, make_requests
from tests.rigs.runs import OFFERS, PLAIN, complete, gains_by_kind, kind_of, new_run
from tuner import MeasurementError
from tuner.core.config import Drafter
from tuner.core.events import Estimated, TrialStarted
from tuner.core.measurement import Outcome
from tuner.core.profile import Speedup, Step, Verdict
from tuner.search.budget import Budget
from tuner.search.pareto import front_through, pareto_front
from tuner.search.ranking import contenders, leader
from tuner.search.run import RETAKEN, Run
from tuner.search.verdict import decide

MOD_WINS = gains_by_kind(ngram_simple=1.2, ngram_mod=1.6, draft_simple=0.5)
WITH_DRAFT = replace(PLAIN, drafters=(Drafter("draft-simple", "small.gguf", n_max=12),))


def trials_of(run, step):
    return [trial for trial in run.trials if trial.step is step]


def interrupt_at(launch):
    counter = itertools.count(1)

    def on_event(event):
        if isinstance(event, TrialStarted) and next(counter) == launch:
            raise KeyboardInterrupt

    return on_event


def test_a_real_gain_is_found_and_reported_from_the_confirmation():
    run = complete(new_run(SimulatedBench(gain=MOD_WINS)))
    decision = decide(run)
    assert (decision.verdict, kind_of(decision.config)) == (Verdict.FASTER, "ngram-mod")
    assert decision.speedup == decision.confirmation.speedup
    assert 1.35 < decision.speedup.low < 1.6 < decision.speedup.high < 1.85


def test_the_confirmation_alternates_fresh_launches_on_unseen_requests():
    bench = SimulatedBench(gain=MOD_WINS)
    run = complete(new_run(bench, budget=600))
    searched = len(run.trials) - len(trials_of(run, Step.CONFIRM))
    seen = {request for _, requests in bench.launches[:searched] for request in requests}
    configs, batches = zip(*bench.launches[searched:], strict=True)
    assert "".join("A" if config == PLAIN else "B" for config in configs) == "ABBAABBA"
    assert batches[::2] == batches[1::2]
    assert len({batch[0] for batch in batches}) == 1
    fresh = [request for batch in batches[::2] for request in batch[1:]]
    assert len(fresh) == len(set(fresh)) >= 12
    assert not seen & {batches[0][0], *fresh}


def test_every_kind_is_tried_before_any_is_repeated_and_only_a_narrow_lead_twice():
    searched = trials_of(complete(new_run(SimulatedBench(gain=MOD_WINS), budget=900)), Step.SEARCH)
    kinds = [kind_of(trial.config) for trial in searched]
    assert kinds[:4] == ["ngram-simple", "ngram-mod", "draft-simple", "ngram-mod"]
    assert searched[2].outcome is Outcome.RACED_OUT
    again = [t for n, t in enumerate(searched) if t.config in [e.config for e in searched[:n]]]
    assert [kind_of(trial.config) for trial in again] == ["ngram-mod"]


def test_the_study_climbs_beyond_its_starting_points():
    def gain(config, request):
        if kind_of(config) != "ngram-simple":
            return 1
        return max(2.5 - abs(math.log(config.drafters[0].n_max / 224)), 1)

    bench = SimulatedBench(gain=gain, launch_noise=0.01, tokens_per_second=300)
    assert gain(decide(complete(new_run(bench))).config, None) > 2.3  # the best start has 1.94


@pytest.mark.parametrize("budget", [45, 120, 300, 900])
@pytest.mark.parametrize(("load_seconds", "tokens_per_second"), [(1, 30), (8, 12), (3, 90)])
def test_a_stated_budget_holds(budget, load_seconds, tokens_per_second):
    bench = SimulatedBench(
        budget, MOD_WINS, load_seconds=load_seconds, tokens_per_second=tokens_per_second
    )
    run = complete(new_run(bench, budget=budget))
    assert bench.clock <= budget * 1.05
    assert sum(t.elapsed_seconds for t in trials_of(run, Step.CONFIRM)) <= budget * 0.44


def test_an_automatic_budget_is_up_to_twelve_launches_and_a_confirmation_as_estimated():
    events, bench = [], SimulatedBench(gain=gains_by_kind(ngram_mod=1.2))
    run = complete(new_run(bench, budget=None, on_event=events.append))
    (estimate,) = (event for event in events if isinstance(event, Estimated))
    assert (6 < len(trials_of(run, Step.SEARCH)) <= 12, len(run.pairs)) == (True, 4)
    assert 0.6 < bench.clock / estimate.total_seconds < 1.1


def test_an_automatic_budget_confirms_within_the_hour_on_a_slow_machine():
    bench = SimulatedBench(gain=MOD_WINS, load_seconds=30, tokens_per_second=3)
    assert decide(complete(new_run(bench, budget=None))).verdict is Verdict.FASTER
    assert bench.clock <= 3600


def test_when_everything_is_slower_the_baseline_is_kept_without_a_race():
    losers = gains_by_kind(ngram_simple=0.8, ngram_mod=0.8, draft_simple=0.5)
    run = complete(new_run(SimulatedBench(gain=losers)))
    decision = decide(run)
    assert (decision.verdict, decision.config) == (Verdict.KEEP, PLAIN)
    assert (decision.speedup, run.pairs) == (Speedup(1, 1, 1), [])


def test_a_finalist_that_wins_only_on_the_searchs_prompts_is_shown_and_not_recommended():
    def gain(config, request):
        return (2 if int(request.id.split()[1]) <= 6 else 0.8) if config.drafters else 1

    decision = decide(complete(new_run(SimulatedBench(gain=gain))))
    assert (decision.verdict, decision.config) == (Verdict.KEEP, PLAIN)
    assert decision.confirmation.speedup.estimate < 1
    assert "interval" in decision.reason


def test_a_harmful_drafter_is_dropped_and_ties_go_to_the_simpler_config():
    bench = SimulatedBench(gain=gains_by_kind(draft_simple=0.5, ngram_mod=1.01), launch_noise=0)
    decision = decide(complete(new_run(bench, baseline=WITH_DRAFT, budget=600)))
    assert (decision.verdict, decision.config) == (Verdict.FASTER, PLAIN)


def test_a_drafter_that_hardly_drafted_cannot_win_by_luck_and_the_verdict_says_so():
    run = complete(new_run(SimulatedBench(gain=MOD_WINS, acceptance=0.01)))
    decision = decide(run)
    assert (decision.verdict, [trial.config for trial in contenders(run)]) == (
        Verdict.KEEP,
        [PLAIN],
    )
    assert "drafted too little" in decision.reason


def test_when_every_other_config_fails_the_verdict_says_so():
    bench = SimulatedBench(outcome=lambda c: Outcome.CRASHED if c.drafters else Outcome.OK)
    assert "failed (the first: simulated crashed)" in decide(complete(new_run(bench))).reason
    assert len(bench.launches) == 1 + 8


@pytest.mark.parametrize("budget", range(130, 200, 10))
def test_time_kept_for_a_confirmation_that_cannot_fit_goes_to_the_search(budget):
    bench = SimulatedBench(gain=gains_by_kind(ngram_simple=1.3))
    run = complete(new_run(bench, budget=budget))
    assert run.pairs or bench.clock > 0.8 * budget


def test_failed_trials_are_recorded_penalised_and_never_win():
    def outcome(config):
        return Outcome.CRASHED if kind_of(config) == "ngram-mod" else Outcome.OK

    study = optuna.create_study()
    run = complete(new_run(SimulatedBench(gain=MOD_WINS, outcome=outcome)), study=study)
    assert kind_of(decide(run).config) == "ngram-simple"
    failed = [trial for trial in study.trials if trial.user_attrs["outcome"] == "crashed"]
    assert failed
    assert all(trial.value > 1 and trial.state.name == "COMPLETE" for trial in failed)


def test_a_finalist_that_fails_when_run_again_is_not_recommended_or_on_the_front():
    bench = SimulatedBench(gain=MOD_WINS)
    bench.outcome = lambda config: (
        Outcome.CRASHED if config.drafters and config in dict(bench.launches) else Outcome.OK
    )
    run = complete(new_run(bench))
    decision = decide(run)
    assert (decision.verdict, decision.config) == (Verdict.KEEP, PLAIN)
    assert run.trials[-1].config not in [trial.config for trial in contenders(run)]


def test_a_baseline_that_never_starts_is_fixed():
    def outcome(config):
        return Outcome.OUT_OF_MEMORY if kind_of(config) == "draft-simple" else Outcome.OK

    run = complete(new_run(SimulatedBench(gain=MOD_WINS, outcome=outcome), baseline=WITH_DRAFT))
    decision = decide(run)
    assert (decision.verdict, kind_of(decision.config)) == (Verdict.FIXED, "ngram-mod")
    assert decision.speedup is None
    assert "out_of_memory" in decision.reason


def test_one_fault_does_not_condemn_the_baseline():
    bench = SimulatedBench(gain=MOD_WINS)
    bench.outcome = lambda config: Outcome.OK if bench.launches else Outcome.CRASHED
    assert decide(complete(new_run(bench))).verdict is Verdict.FASTER


def test_when_nothing_works_each_kind_is_tried_once_and_the_first_error_is_quoted():
    bench = SimulatedBench(outcome=lambda config: Outcome.CRASHED)
    with pytest.raises(MeasurementError, match="simulated crashed"):
        decide(complete(new_run(bench)))
    assert len(bench.launches) == 2 + 3


def test_a_budget_too_short_for_one_request_says_so():
    with pytest.raises(MeasurementError, match="longer --budget"):
        complete(new_run(SimulatedBench(), budget=2))


def test_without_time_to_confirm_the_best_is_unconfirmed_and_the_advised_budget_is_enough():
    decision = decide(complete(new_run(SimulatedBench(gain=MOD_WINS, load_seconds=5), budget=60)))
    assert (decision.verdict, decision.speedup) == (Verdict.UNCONFIRMED, None)
    assert kind_of(decision.config) == "ngram-mod"
    minutes = int(decision.reason.rpartition("--budget ")[2].rstrip("m."))
    again = complete(new_run(SimulatedBench(gain=MOD_WINS, load_seconds=5), budget=60 * minutes))
    assert decide(again).verdict is Verdict.FASTER


@pytest.mark.parametrize(("launch", "kind"), [(2, "none"), (3, "ngram-simple"), (5, "ngram-mod")])
def test_an_interrupt_gives_the_best_so_far(launch, kind):
    run = complete(new_run(SimulatedBench(gain=MOD_WINS), on_event=interrupt_at(launch)))
    decision = decide(run)
    assert (decision.verdict, kind_of(decision.config)) == (Verdict.UNCONFIRMED, kind)


@pytest.mark.parametrize("requests", [1, 2, 5])
def test_a_tiny_workload_is_confirmed_with_a_warning(requests):
    run = complete(new_run(SimulatedBench(gain=MOD_WINS), requests=requests, budget=None))
    assert decide(run).verdict is Verdict.FASTER
    assert any("says little about other prompts" in note for note in run.notes)


def test_the_front_holds_exactly_the_undominated_trials():
    trials = contenders(complete(new_run(SimulatedBench(gain=MOD_WINS))))
    trials = [replace(t, ram_bytes=t.ram_bytes + t.number) for t in trials]
    undominated = [
        trial.number
        for trial in trials
        if not any(
            other.ram_bytes <= trial.ram_bytes
            and other.speed.tokens_per_second > trial.speed.tokens_per_second
            for other in trials
        )
    ]
    assert len(trials) > len(undominated) > 1
    assert [trial.number for trial in pareto_front(trials)] == undominated[::-1]


def test_a_category_that_gets_slower_is_named_in_the_verdict():
    def gain(config, request):
        return {"code": 4, "prose": 0.8}[request.category] if config.drafters else 1

    run = new_run(SimulatedBench(gain=gain), budget=600)
    run.requests = [
        replace(r, category=("code", "prose")[n % 2]) for n, r in enumerate(run.requests)
    ]
    decision = decide(complete(run))
    gains = {each.category: each.speedup for each in decision.confirmation.categories}
    assert gains == {"code": pytest.approx(4, rel=0.1), "prose": pytest.approx(0.8, rel=0.1)}
    assert "slower on prose" in decision.reason


def test_a_machine_too_noisy_to_decide_on_is_reported_as_such():
    benches = (SimulatedBench(seed, gains_by_kind(), launch_noise=0.3) for seed in range(8))
    decisions = [decide(complete(new_run(bench, budget=900))) for bench in benches]
    kept = [each for each in decisions if each.verdict is Verdict.KEEP and each.confirmation]
    assert kept
    assert all("too noisy to decide" in each.reason for each in kept)


def test_requests_with_tools_are_never_cut():
    bench = SimulatedBench(gain=MOD_WINS, tokens_per_second=5)
    requests = [replace(r, body={**r.body, "tools": ["ls"]}) for r in make_requests(40)]
    run = complete(Run(bench, PLAIN, requests, Budget(300, 0)))
    assert not any("replies are cut" in note for note in run.notes)
    assert min(s.generated_tokens for trial in run.trials for s in trial.samples) >= 64


def test_a_lucky_launch_does_not_push_the_recommendation_off_the_front():
    run = complete(new_run(SimulatedBench(gain=gains_by_kind(ngram_mod=1.5, ngram_simple=1.2))))
    slower = next(trial for trial in contenders(run) if kind_of(trial.config) == "ngram-simple")
    assert slower not in pareto_front(contenders(run))
    front = front_through(contenders(run), slower.config)
    assert [trial.config for trial in front] == [slower.config, PLAIN]


@pytest.mark.parametrize(("gains", "threads"), [((1.2, 1), None), ((1.2, 1.2), 3)])
def test_a_runtime_setting_must_win_twice(gains, threads):
    def gain(config, request):
        earlier = sum(each == config for each, _ in bench.launches)
        return MOD_WINS(config, request) * (gains[min(earlier, 1)] if config.runtime.threads else 1)

    bench = SimulatedBench(gain=gain, launch_noise=0)
    run = complete(new_run(bench, budget=3000), offers=OFFERS[1:2], runtime={"threads": [3]})
    config = decide(run).config
    assert (kind_of(config), config.runtime.threads) == ("ngram-mod", threads)
    first, second, *_ = (t for t in run.trials if t.config.runtime.threads)
    assert (first.excluded, second.excluded) == (RETAKEN, None)


@pytest.mark.parametrize(
    ("gain", "leading"), [(0.93, "baseline"), (1.01, "baseline"), (1.1, "search")]
)
def test_no_correction_lets_a_config_lead_that_did_not_beat_the_baseline(gain, leading):
    bench = SimulatedBench(gain=lambda config, _: gain if config.drafters else 1, launch_noise=0)
    run = complete(new_run(bench))
    assert len(contenders(run)) > 1
    run.corrections[()] = 1.3
    assert leader(run).step == leading
