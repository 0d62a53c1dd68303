"""Which of the four verdicts a run on the simulated bench ends with."""

import random
import re
from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench, make_requests
from tests.rigs.runs import OFFERS, PLAIN, gains_by_kind, space_with, tune, winner
from tuner.core.profile import Verdict


def test_only_a_gain_that_is_shown_is_claimed():
    def gain(config, request):
        return (0.6, 1.1, 3)[int(request.id.split()[1]) % 3] if config.drafters else 1

    verdicts, only = {}, [replace(OFFERS[0], pinned={"lookup": 8, "n_max": 31})]
    for seed in range(40):
        requests = random.Random(seed).sample(make_requests(400), 40)
        profile = tune(
            SimulatedBench(seed, gain, load_seconds=12),
            requests=requests,
            space=space_with(only),
        )
        if race := profile.confirmation:
            verdicts[race.is_win, race.is_likely] = profile.verdict
            assert winner(profile) == (race.finalist if race.is_likely else PLAIN)
            is_open = profile.verdict is Verdict.UNCONFIRMED
            has_advice = bool(
                re.search("`spectune retune simulated --budget (5|10)m`", profile.reason)
            )
            assert (profile.speedup is None, has_advice) == (is_open, is_open)
        if len(verdicts) == 3:
            break
    assert verdicts == {
        (True, True): Verdict.FASTER,
        (False, True): Verdict.UNCONFIRMED,
        (False, False): Verdict.KEEP,
    }


def test_a_run_that_had_no_time_for_a_kind_of_drafter_does_not_say_keep():
    def tuned(budget):
        slower = gains_by_kind(ngram_simple=0.9, ngram_mod=0.9, draft_simple=0.9)
        bench = SimulatedBench(0, gain=slower, load_seconds=12)
        return tune(bench, budget=budget)

    short, long = tuned(60), tuned(3000)
    assert (short.verdict, long.verdict) == (Verdict.UNCONFIRMED, Verdict.KEEP)
    assert re.search(
        r"found no gain.*no time to try .*`spectune retune simulated --budget 2m`", short.reason
    )
    assert not winner(short).drafters


@pytest.mark.parametrize(("context_tokens", "is_proved"), [(512, True), (1_000_000, False)])
def test_the_verdict_says_if_its_command_was_not_proved_full(context_tokens, is_proved):
    bench = SimulatedBench(0, gain=gains_by_kind(ngram_simple=2), context_tokens=context_tokens)
    profile = tune(bench, context_tokens=context_tokens)
    assert profile.verdict is Verdict.FASTER
    assert ("not tested with a full context" not in profile.reason) == is_proved
