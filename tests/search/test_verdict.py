"""Which of the four verdicts a run on the simulated bench ends with."""

import re
from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.runs import complete, gains_by_kind, new_run
from tuner.core.profile import Speedup, Verdict
from tuner.search import verdict
from tuner.search.confirmation import summarise
from tuner.search.verdict import decide


@pytest.mark.parametrize(
    ("is_win", "is_likely", "expected"),
    [
        (True, True, Verdict.FASTER),
        (False, True, Verdict.UNCONFIRMED),
        (False, False, Verdict.KEEP),
    ],
)
def test_only_a_gain_that_is_shown_is_claimed(monkeypatch, is_win, is_likely, expected):
    run = complete(new_run(SimulatedBench(0, gain=gains_by_kind(ngram_simple=2))))
    race = replace(summarise(run), is_win=is_win, is_likely=is_likely, speedup=Speedup(1.4, 1, 2))
    monkeypatch.setattr(verdict, "summarise", lambda run: race)
    decision = decide(run)
    assert decision.verdict is expected
    assert decision.config == (race.finalist if is_likely else run.baseline)
    assert (decision.speedup is None) == (expected is Verdict.UNCONFIRMED)
    has_advice = bool(re.search("Add prompts|--budget 10m", decision.reason))
    assert has_advice == (expected is Verdict.UNCONFIRMED)


def test_a_run_that_had_no_time_for_a_kind_of_drafter_does_not_say_keep():
    def decision(budget):
        slower = gains_by_kind(ngram_simple=0.9, ngram_mod=0.9, draft_simple=0.9)
        bench = SimulatedBench(0, gain=slower, load_seconds=12)
        return decide(complete(new_run(bench, budget=budget)))

    short, long = decision(60), decision(3000)
    assert (short.verdict, long.verdict) == (Verdict.UNCONFIRMED, Verdict.KEEP)
    assert re.search(r"found no gain.*no time to try .*Try --budget \d+m", short.reason)
    assert not short.config.drafters


@pytest.mark.parametrize(("context_tokens", "is_proved"), [(512, True), (1_000_000, False)])
def test_the_verdict_says_if_its_command_was_not_proved_full(context_tokens, is_proved):
    bench = SimulatedBench(0, gain=gains_by_kind(ngram_simple=2), context_tokens=context_tokens)
    decision = decide(complete(new_run(bench, context_tokens=context_tokens)))
    assert decision.verdict is Verdict.FASTER
    assert ("not proved with a full context" not in decision.reason) == is_proved
