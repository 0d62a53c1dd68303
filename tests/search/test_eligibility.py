"""Who may win, when a launch after the search shows that the leader takes too much VRAM."""

from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.cards import Cards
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
from tuner.core.config import Placement
from tuner.core.events import TrialAmended, TrialFinished, TrialStarted
from tuner.core.measurement import Outcome
from tuner.core.profile import Step, Verdict
from tuner.core.units import MIB

RESERVE = 256
# The leader stands 25 MiB short of the reserve, at 23 layers.
CARD = 5540 + RESERVE + 25


def tune_on(cards, *, during=None, taken=0, when_full=0, when_raced=0, budget=None, **machine):
    """From the step `during` on, the desktop takes `taken` MiB more.

    A config with a drafter takes `when_full` more with a full context, and `when_raced` more on the
    confirmation's requests.
    """
    bench, steps = cards.bench(), []
    measure = bench.measure

    def on_event(event):
        if isinstance(event, TrialStarted):
            steps.append(event.step)
            cards.taken_by_others = taken if during in steps else 0

    def growing(config, *rest):
        measured = measure(config, *rest)
        more = when_full if measured.depth else when_raced * (steps[-1] is Step.CONFIRM)
        more *= MIB * bool(config.drafters)
        uses = (replace(use, peak_bytes=use.peak_bytes + more) for use in measured.gpus)
        return replace(measured, gpus=tuple(uses))

    bench.measure = growing
    return tune(
        bench,
        budget=budget,
        space=space_with(OFFERS[:1]),
        context_tokens=bench.context_tokens,
        machine=cards.machine(**{"reserve": RESERVE, "reserve_is_stated": True} | machine),
        on_event=on_event,
    )


def most_taken_mib(profile, config):
    return max(t.vram_bytes or 0 for t in profile.trials if t.config == config) / MIB


def assert_a_proved_drafter_won(profile):
    assert (profile.verdict, kind_of(winner(profile))) == (Verdict.FASTER, "ngram-simple")
    assert profile.proof.is_full
    assert profile.confirmation.finalist == profile.pareto[0].config == winner(profile)


@pytest.mark.parametrize("during", [Step.PROOF, Step.CONFIRM])
@pytest.mark.parametrize(("gain", "own"), [(1.3, 23), (1.6, 4)])
def test_a_desktop_that_takes_50_mib_more_does_not_cost_the_winner(gain, own, during):
    cards = Cards((CARD,), own=Placement(own), gains={"ngram-simple": gain})
    undisturbed, profile = tune_on(cards), tune_on(cards, during=during, taken=50)
    assert_a_proved_drafter_won(profile)
    assert winner(profile) == winner(undisturbed)
    assert most_taken_mib(profile, winner(profile)) == 5540


@pytest.mark.parametrize("during", [Step.PROOF, Step.CONFIRM])
@pytest.mark.parametrize(("gain", "own"), [(1.3, 23), (1.6, 4)])
def test_when_it_takes_more_than_that_the_winner_gives_up_a_layer(gain, own, during):
    cards = Cards((CARD,), own=Placement(own), gains={"ngram-simple": gain})
    profile = tune_on(cards, during=during, taken=150)
    assert_a_proved_drafter_won(profile)
    assert winner(profile).placement == Placement(22)
    assert sum("150 MiB more of GPU0" in note for note in profile.notes) == 1
    assert all(p.vram_bytes <= 5415 * MIB or p.config == PLAIN for p in profile.pareto)


@pytest.mark.parametrize("growth", ["when_full", "when_raced"])
@pytest.mark.parametrize("own", [4, 20])
@pytest.mark.parametrize("limit", [{"max_vram_bytes": 5000 * MIB}, {"reserve": 1000}], ids=str)
def test_a_winner_that_grows_past_the_cap_or_into_the_reserve_steps_back(limit, own, growth):
    cards = Cards(own=Placement(own), gains={"ngram-simple": 1.6})
    profile = tune_on(cards, **{growth: 400}, **limit)
    assert 5280 * MIB in [trial.vram_bytes for trial in profile.trials if trial.excluded]
    assert_a_proved_drafter_won(profile)
    assert winner(profile).placement == Placement(18)
    assert all(most_taken_mib(profile, point.config) <= 5000 for point in profile.pareto)


def test_near_a_limit_the_proof_counts_what_requests_and_a_full_context_take_together():
    cards = Cards(own=Placement(20), gains={"ngram-simple": 1.6})
    bench = cards.bench()
    measure = bench.measure

    def growing(config, *rest):
        measured = measure(config, *rest)
        more = 70 * MIB * (bool(measured.samples) + bool(measured.depth)) * bool(config.drafters)
        uses = (replace(use, peak_bytes=use.peak_bytes + more) for use in measured.gpus)
        return replace(measured, gpus=tuple(uses))

    bench.measure = growing
    profile = cards.tune(bench=bench, offers=OFFERS[:1], max_vram_bytes=5000 * MIB)
    assert_a_proved_drafter_won(profile)
    assert winner(profile).placement == Placement(19)


def test_a_winner_that_cannot_step_back_is_named_with_what_it_took():
    cards = Cards(own=Placement(20), gains={"ngram-simple": 1.6})
    profile = tune_on(cards, when_full=400, max_vram_bytes=5000 * MIB, may_place=False)
    assert (profile.verdict, winner(profile)) == (Verdict.KEEP, PLAIN)
    assert "it takes 5280 MiB of VRAM, over the --max-vram of 5000 MiB" in profile.reason
    assert [point.config for point in profile.pareto] == [PLAIN]


@pytest.mark.parametrize("budget", [*range(100, 500, 100), None])
def test_whatever_time_is_left_no_answer_was_seen_over_the_cap(budget):
    cards = Cards(own=Placement(20), gains={"ngram-simple": 1.6})
    profile = tune_on(
        cards, when_full=400, when_raced=600, budget=budget, max_vram_bytes=5000 * MIB
    )
    assert most_taken_mib(profile, winner(profile)) <= 5000
    assert profile.elapsed_seconds <= 1.05 * (budget or 3400)
    assert profile.verdict is Verdict.FASTER or "over the --max-vram" in profile.reason
    assert profile.verdict is Verdict.FASTER or budget


def test_a_winner_that_takes_what_the_baseline_does_is_not_ruled_out_by_a_few_mib():
    cards = Cards(own=Placement(25), gains={"ngram-simple": 1.6})  # 20 MiB short of the card
    profile = tune_on(cards, when_full=2, when_raced=6, reserve_is_stated=False)
    assert_a_proved_drafter_won(profile)
    assert winner(profile).placement is None


def test_with_no_baseline_and_no_time_to_step_back_there_is_still_an_answer():
    cards = Cards((CARD,), own=Placement(99))
    bench = cards.bench()

    def on_event(event):
        if isinstance(event, TrialStarted) and len(bench.launches) >= 2:
            cards.taken_by_others = 150
            if len(bench.launches) > 2:
                raise KeyboardInterrupt

    machine, space = cards.machine(reserve=RESERVE), space_with(OFFERS[:1])
    profile = tune(bench, machine=replace(machine, can_freeze=True), space=space, on_event=on_event)
    assert winner(profile).placement == Placement(23)
    assert "needs that memory back" in profile.notes[-1]


def test_the_events_add_up_to_the_profiles_trials():
    bench, told = SimulatedBench(gain=gains_by_kind(ngram_simple=2)), {}
    bench.outcome = lambda config: (
        Outcome.CRASHED if config.drafters and config in dict(bench.launches) else Outcome.OK
    )

    def on_event(event):
        if isinstance(event, TrialFinished | TrialAmended):
            told[event.trial.number] = event.trial

    profile = tune(bench, on_event=on_event)
    failure, *_ = (trial for trial in trials_of(profile, Step.CONFIRM) if trial.outcome.is_failure)
    assert f"it failed in trial {failure.number}" in [trial.excluded for trial in profile.trials]
    assert list(told.values()) == profile.trials
