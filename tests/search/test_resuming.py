"""Runs that are interrupted and resumed on the simulated bench."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.simulated import MODEL, SimulatedBench, make_requests
from tests.rigs.cards import Cards
from tests.rigs.runs import PLAIN, gains_by_kind, kind_of, space_with, trials_of, tune, winner
from tests.rigs.world_bench import WorldBench, space_of, tune_in
from tests.rigs.worlds import OPEN
from tuner.core.config import Config, Drafter
from tuner.core.measurement import Outcome

GAINS = gains_by_kind(ngram_simple=2, ngram_mod=1.5, draft_simple=1.2)


def sit(earlier=(), *, stop=lambda sitting: False, baseline=PLAIN, cards=None, **bench):
    """The profile, and the launches that the run would have journalled."""
    sitting = []

    def on_launch(finished):
        sitting.append(finished)
        if stop(sitting):
            raise KeyboardInterrupt

    options = {"baseline": baseline, "earlier": earlier, "on_launch": on_launch}
    if cards:
        options |= {"budget": None, "machine": cards.machine(), "context_tokens": 4096}
        return tune(cards.bench(), space=space_with([]), **options), sitting
    return tune(SimulatedBench(**{"gain": GAINS, "launch_noise": 0} | bench), **options), sitting


def requests_of(*trials):
    return {sample.request for trial in trials for sample in trial.samples}


def after(launches):
    return lambda sitting: len(sitting) == launches


def searched(*sittings):
    return [each.measurement.config for s in sittings for each in s if each.step == "search"]


def test_three_sittings_repeat_no_trial_and_list_every_one():
    _, first = sit(stop=after(3))
    _, second = sit([first], stop=after(3))
    profile, third = sit([first, second])
    assert second[0].step == third[0].step == "baseline"
    assert max(Counter(searched(first, second, third)).values()) == 1
    assert len(profile.trials) == len(first) + len(second) + len(third)
    assert profile.verdict == "faster"


@pytest.mark.parametrize("speed_then", [10, 90], ids=["slower", "faster"])
def test_old_trials_are_ranked_by_their_gain_over_their_own_baseline(speed_then):
    then, first = sit(stop=after(3), tokens_per_second=speed_then)
    profile, _ = sit([first], tokens_per_second=30)
    assert len(then.trials[0].samples) != len(profile.trials[0].samples)
    baseline = profile.trials[0].speed.seconds_per_request
    for trial in profile.trials:
        if trial.step == "search" and trial.outcome == "ok":
            # Some replies were cut short, so their whole times are estimates.
            gain = pytest.approx(GAINS(trial.config, None), rel=0.06)
            assert baseline / trial.speed.seconds_per_request == gain
    assert kind_of(winner(profile)) == "ngram-simple"
    raced = requests_of(*trials_of(profile, "confirm"))
    assert raced
    assert raced.isdisjoint(requests_of(then.trials[0], profile.trials[0]))


def test_requests_that_were_only_traced_stay_out_of_the_race():
    _, first = sit(stop=after(3))
    _, second = sit([[*first[:-1], replace(first[-1], seen=20)]])
    raced = {s.request for e in second if e.step == "confirm" for s in e.measurement.samples}
    assert raced
    assert raced <= {request.id for request in make_requests(40)[20:]}


def test_a_quant_stays_refused_and_rules_out_smaller_ones_without_another_score():
    world = OPEN["a quant that does not fit"]
    quants = {MODEL: (9900, 0), "Q4": (8500, 0.04), "Q3": (7000, 0.2), "Q2": (5500, 0.4)}
    world = replace(world, card=replace(world.card, quants=quants))

    def sit_in_the_world(earlier):
        bench, sitting = WorldBench(world, 0), []
        space = replace(space_of(world), kinds=())
        profile = tune_in(bench, space=space, earlier=earlier, on_launch=sitting.append)
        return profile, sitting, bench.scored

    _, first, scored_then = sit_in_the_world([])
    profile, second, scored = sit_in_the_world([first])
    assert (scored_then, scored, searched(second)) == (["Q4", "Q3"], [], [])
    assert "--max-kld 0.2" in next(t.excluded for t in profile.trials if t.config.model == "Q3")
    assert winner(profile).model == "Q4"


def test_a_config_that_crashed_is_not_launched_again():
    def outcome(config):
        return Outcome.CRASHED if kind_of(config) == "ngram-simple" else Outcome.OK

    _, first = sit(stop=after(4), outcome=outcome)
    profile, second = sit([first], outcome=outcome)
    assert Outcome.CRASHED in [each.measurement.outcome for each in first]
    assert not set(searched(first)) & set(searched(second))
    assert kind_of(winner(profile)) == "ngram-mod"


@pytest.mark.parametrize("launches", [2, 3, 5])
@pytest.mark.parametrize("faults", [{"hidden": 450}, {"spills": True}, {"late": 500}], ids=str)
def test_the_edge_of_the_vram_is_found_as_if_nothing_had_happened(faults, launches):
    cards = Cards(**faults)
    whole, _ = sit(cards=cards)
    _, first = sit(cards=cards, stop=after(launches))
    profile, second = sit([first], cards=cards)
    assert (winner(profile), profile.cliffs) == (winner(whole), whole.cliffs)
    placed = [e.measurement.config for e in first + second if e.step in ("placement", "probe")]
    assert len(placed) == len(set(placed))


BROKEN = Config(PLAIN.model, (Drafter("ngram-cache"),))


def fails_if_broken(config):
    return Outcome.CRASHED if config == BROKEN else Outcome.OK


def test_without_a_baseline_the_first_working_config_is_measured_again():
    _, first = sit(stop=after(5), baseline=BROKEN, outcome=fails_if_broken, tokens_per_second=60)
    profile, second = sit([first], baseline=BROKEN, outcome=fails_if_broken)
    works = next(each.measurement.config for each in first if each.measurement.samples)
    assert searched(second)[0] == works
    assert any("multiplied by 2.00" in note for note in profile.notes)
    assert (profile.verdict, kind_of(winner(profile))) == ("fixed", "ngram-simple")


def test_a_baseline_that_worked_then_does_not_vouch_for_one_that_fails_now():
    _, first = sit(stop=after(3), baseline=BROKEN)
    profile, _ = sit([first], baseline=BROKEN, outcome=fails_if_broken)
    assert profile.verdict == "fixed"
    assert any("left out" in note for note in profile.notes)


def test_trials_that_were_timed_against_a_refused_quant_are_not_lost():
    world = OPEN["a quant that does not fit"]
    quants = {MODEL: (9900, 0), "Q3": (7000, 0.2)}
    world, first = replace(world, card=replace(world.card, quants=quants)), []

    def tuned(**options):
        bench = WorldBench(world, 0)
        fits = bench.outcome
        bench.outcome = lambda config: Outcome.OUT_OF_MEMORY if config == PLAIN else fits(config)
        return tune_in(bench, space=replace(space_of(world), kinds=()), **options)

    assert tuned(on_launch=first.append).trade_offs[0].config.quant == "Q3"
    notes = tuned(earlier=[first]).notes
    assert (
        any("from the earlier run" in n for n in notes),
        any("left out" in n for n in notes),
    ) == (1, 0)
