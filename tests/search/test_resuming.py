"""Runs that are interrupted and resumed on the simulated bench."""

from collections import Counter
from dataclasses import replace

import optuna
import pytest

from benchmarks.simulated import MODEL, SimulatedBench
from tests.rigs.cards import Cards
from tests.rigs.runs import OFFERS, PLAIN, gains_by_kind, kind_of, new_run
from tests.rigs.world_bench import WorldBench, space_of
from tests.rigs.worlds import OPEN
from tuner.core.config import Config, Drafter
from tuner.core.measurement import Outcome
from tuner.search.budget import Budget
from tuner.search.ledger import Ledger
from tuner.search.procedure import measure_all
from tuner.search.resuming import Finished
from tuner.search.run import RETAKEN, Run
from tuner.search.space import make_space
from tuner.search.space_file import load_space
from tuner.search.verdict import decide

GAINS = gains_by_kind(ngram_simple=2, ngram_mod=1.5, draft_simple=1.2)


def sit(earlier=(), *, stop=lambda sitting: False, baseline=PLAIN, cards=None, **bench):
    """The run, and the launches that it would have journalled."""
    sitting = []

    def on_measured(step, measurement):
        sitting.append(Finished.of(run, step, measurement))
        if stop(sitting):
            raise KeyboardInterrupt

    options = {"baseline": baseline, "on_measured": on_measured}
    if cards:
        options |= {"budget": None, "machine": cards.machine(), "context_tokens": 4096}
        run = new_run(cards.bench(), **options)
    else:
        run = new_run(SimulatedBench(**{"gain": GAINS, "launch_noise": 0} | bench), **options)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = make_space(load_space(None), [] if cards else OFFERS, allows_no_drafter=True)
    measure_all(run, space, Ledger(optuna.create_study(), seed=0), earlier)
    return run, sitting


def after(launches):
    return lambda sitting: len(sitting) == launches


def searched(*sittings):
    return [each.measurement.config for s in sittings for each in s if each.step == "search"]


def test_three_sittings_repeat_no_trial_and_list_every_one():
    _, first = sit(stop=after(3))
    _, second = sit([first], stop=after(3))
    run, third = sit([first, second])
    assert second[0].step == third[0].step == "baseline"
    assert max(Counter(searched(first, second, third)).values()) == 1
    assert len(run.trials) == len(first) + len(second) + len(third)
    assert len(run.bench.launches) == len(third)
    assert decide(run).verdict == "faster"


@pytest.mark.parametrize("speed_then", [10, 90], ids=["slower", "faster"])
def test_old_trials_are_ranked_by_their_gain_over_their_own_baseline(speed_then):
    then, first = sit(stop=after(3), tokens_per_second=speed_then)
    run, _ = sit([first], tokens_per_second=30)
    assert len(then.reference) != len(run.trials[0].samples)
    baseline = run.trials[0].speed.seconds_per_request
    for trial in run.trials:
        if trial.step == "search" and trial.outcome == "ok":
            # The slow sitting cut its replies short, so its whole times are estimates.
            gain = pytest.approx(
                GAINS(trial.config, None), rel=0.03 if then.cutter.tokens else 1e-6
            )
            assert baseline / trial.speed.seconds_per_request == gain
    assert kind_of(decide(run).config) == "ngram-simple"
    assert run.searched == len(run.reference)
    timed = {*then.reference, *(sample.request for sample in run.trials[0].samples)}
    assert not timed & {request.id for request in run.held_out}
    assert any("cut to" in n and "Start afresh" in n for n in run.notes) == bool(
        then.cutter.tokens and not run.cutter.tokens
    )


def test_requests_that_were_only_traced_stay_out_of_the_race():
    _, first = sit(stop=after(3))
    run, second = sit([[*first[:-1], replace(first[-1], seen=20)]])
    raced = {s.request for e in second if e.step == "confirm" for s in e.measurement.samples}
    assert raced
    assert raced <= {request.id for request in run.requests[20:]}


def test_a_quant_stays_refused_and_rules_out_smaller_ones_without_another_score():
    world = OPEN["a quant that does not fit"]
    quants = {MODEL: (9900, 0), "Q4": (8500, 0.04), "Q3": (7000, 0.2), "Q2": (5500, 0.4)}
    world = replace(world, card=replace(world.card, quants=quants))

    def sit_in_the_world(earlier):
        bench, sitting = WorldBench(world, 0), []
        run = Run(bench, PLAIN, bench.workload, Budget(None, 0), machine=world.machine, judge=bench)
        run.on_measured = lambda step, measured: sitting.append(Finished.of(run, step, measured))
        space = replace(space_of(world), kinds=())
        measure_all(run, space, Ledger(optuna.create_study(), seed=0), earlier)
        return run, sitting

    then, first = sit_in_the_world([])
    run, second = sit_in_the_world([first])
    assert (then.bench.scored, run.bench.scored, searched(second)) == (["Q4", "Q3"], [], [])
    assert "--max-kld 0.2" in next(t.excluded for t in run.trials if t.config.model == "Q3")
    assert decide(run).config.model == "Q4"


def test_a_race_that_was_cut_short_is_listed_and_run_afresh():
    _, first = sit(stop=lambda sitting: sum(each.step == "confirm" for each in sitting) == 3)
    run, second = sit([first], tokens_per_second=20)
    raced = sum(each.step == "confirm" for each in second)
    assert sum(trial.step == "confirm" for trial in run.trials) == raced + 3
    assert decide(run).confirmation.pairs == raced / 2
    assert decide(run).speedup.estimate == pytest.approx(2)


def test_a_config_that_crashed_is_not_launched_again():
    def outcome(config):
        return Outcome.CRASHED if kind_of(config) == "ngram-simple" else Outcome.OK

    _, first = sit(stop=after(4), outcome=outcome)
    run, second = sit([first], outcome=outcome)
    assert Outcome.CRASHED in [each.measurement.outcome for each in first]
    assert not set(searched(first)) & set(searched(second))
    assert kind_of(decide(run).config) == "ngram-mod"


@pytest.mark.parametrize("launches", [2, 3, 4, 5])
@pytest.mark.parametrize("faults", [{"hidden": 450}, {"spills": True}, {"late": 500}], ids=str)
def test_the_edge_of_the_vram_is_found_as_if_nothing_had_happened(faults, launches):
    cards = Cards(**faults)
    whole, _ = sit(cards=cards)
    _, first = sit(cards=cards, stop=after(launches))
    run, second = sit([first], cards=cards)
    assert (decide(run).config, run.cliffs) == (decide(whole).config, whole.cliffs)
    placed = [e.measurement.config for e in first + second if e.step in ("placement", "probe")]
    assert len(placed) == len(set(placed))


BROKEN = Config(PLAIN.model, (Drafter("ngram-cache"),))


def fails_if_broken(config):
    return Outcome.CRASHED if config == BROKEN else Outcome.OK


def test_without_a_baseline_the_first_working_config_is_measured_again():
    _, first = sit(stop=after(5), baseline=BROKEN, outcome=fails_if_broken, tokens_per_second=60)
    run, second = sit([first], baseline=BROKEN, outcome=fails_if_broken)
    assert set(searched(first)) & set(searched(second)) == {searched(first)[0]}
    assert any("scaled by 2.00" in note for note in run.notes)
    assert (decide(run).verdict, kind_of(decide(run).config)) == ("fixed", "ngram-simple")
    assert RETAKEN not in [trial.excluded for trial in run.trials]


def test_a_baseline_that_worked_then_does_not_vouch_for_one_that_fails_now():
    _, first = sit(stop=after(3), baseline=BROKEN)
    run, _ = sit([first], baseline=BROKEN, outcome=fails_if_broken)
    assert decide(run).verdict == "fixed"
    assert any("left out" in note for note in run.notes)
