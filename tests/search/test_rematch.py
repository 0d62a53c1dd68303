"""Whether a retune may keep the result of the race that its baseline once won."""

from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.runs import PLAIN, tune, winner
from tuner.core.measurement import Flaw
from tuner.core.profile import Speedup
from tuner.search import procedure
from tuner.search.budget import Budget
from tuner.search.rematch import LastRace


def bench_with(first, drafting):
    def gain(config, request):
        return drafting if config.drafters else first

    return SimulatedBench(0, gain, launch_noise=0.01)


@pytest.fixture
def holds(monkeypatch):
    tuned = tune(bench_with(1, 2))
    answer = winner(tuned)
    samples = (next(t.samples for t in tuned.trials if t.config == c) for c in (PLAIN, answer))
    last, histories = LastRace(tuned.confirmation, *samples), []
    monkeypatch.setattr(procedure, "cliffs", lambda history: histories.append(history) or ())

    def check(first, drafting, *, kept=answer, seconds=None, was=lambda each: each, **result):
        tune(bench := bench_with(first, drafting), baseline=answer)
        race = replace(last, result=replace(last.result, **result), first=was(last.first))
        budget = Budget(seconds, bench.now())
        return race.still_holds(histories[-1], (bench, PLAIN), (bench, kept), budget)

    return check


def test_it_holds_while_both_commands_are_as_fast_as_they_were(holds):
    assert holds(1, 2)


@pytest.mark.parametrize(("first", "drafting"), [(1.2, 2), (0.8, 2), (1, 1.6), (1, 2.5)])
def test_a_change_in_either_commands_speed_calls_for_a_new_race(holds, first, drafting):
    assert not holds(first, drafting)


def test_noise_in_one_cut_reply_counts_for_the_time_that_it_took(holds):
    def with_a_lucky_cut(samples):
        *others, last = samples
        share = 0.8 * 15 / (last.generated_tokens - 1)  # of its decoding: 16 tokens, and faster
        decoding = last.decode_seconds * share
        cut = replace(last, generated_tokens=16, natural_tokens=5000, decode_seconds=decoding)
        return [*others, replace(cut, seconds=last.prefill_seconds + decoding)]

    assert holds(1, 2, was=with_a_lucky_cut)
    assert not holds(0.8, 2, was=with_a_lucky_cut)


def test_an_answer_whose_replies_have_begun_to_loop_calls_for_a_new_race(holds, monkeypatch):
    sample = SimulatedBench._sample

    def looping(self, config, *args, **options):
        flaw = Flaw.LOOPS if config.drafters else None
        return replace(sample(self, config, *args, **options), flaw=flaw)

    monkeypatch.setattr(SimulatedBench, "_sample", looping)
    assert not holds(1, 2)


def test_the_check_never_takes_the_time_that_a_race_needs(holds):
    assert (holds(1, 2, seconds=40), holds(1, 2, seconds=100)) == (False, True)


def test_a_small_gain_or_a_new_answer_is_always_raced(holds):
    assert not holds(1, 2, speedup=Speedup(1.15, 1.1, 1.2))
    assert not holds(1, 2, kept=PLAIN)
