"""Goals, and the speed by depth, on a simulated bench."""

from dataclasses import replace

import pytest

from benchmarks.simulated import SimulatedBench
from tests.rigs.runs import OFFERS, gains_by_kind, space_with, trials_of, tune, winner
from tuner.core.goal import Goal


class SlowToStart(SimulatedBench):
    """A drafter generates twice as fast, and takes twice as long over a long prompt."""

    def _sample(self, config, request, slowness, *, drafts):
        sample = super()._sample(config, request, slowness, drafts=drafts)
        factor = 2 if config.drafters else 1
        prefill, decoding = 3 * slowness * factor, sample.decode_seconds / factor
        return replace(
            sample, seconds=prefill + decoding, prefill_seconds=prefill, decode_seconds=decoding
        )


def test_the_goal_decides_the_winner_and_the_claim():
    options = {"budget": None, "space": space_with(OFFERS[2:])}
    assert tune(SlowToStart(), **options).verdict == "keep"
    profile = tune(SlowToStart(), goal=Goal.GENERATION, **options)
    assert (profile.goal, profile.verdict) == ("generation", "faster")
    assert profile.speedup.estimate == pytest.approx(2, rel=0.08)
    assert "at generating" in profile.reason
    assert "Warning: whole requests take" in profile.reason
    race = profile.confirmation
    waits = race.finalist_speed.first_token_seconds, race.baseline_speed.first_token_seconds
    assert waits == pytest.approx((6, 3), rel=0.08)
    assert profile.pareto[0].config == winner(profile)


def fading(gain_when_full):
    return SimulatedBench(
        gain=gains_by_kind(ngram_simple=2),
        gain_at_depth=lambda config: gain_when_full if config.drafters else 1,
    )


def test_both_commands_are_timed_at_three_depths_and_the_first_is_the_claim():
    profile = tune(fading(1), budget=None, context_tokens=4096)
    depths = [row.tokens for row in profile.depths]
    assert (len(depths), depths[0], depths == sorted(depths)) == (3, 150, True)
    assert profile.depths[0].recommended == profile.confirmation.finalist_speed
    gains = [r.recommended.tokens_per_second / r.baseline.tokens_per_second for r in profile.depths]
    assert gains == pytest.approx([2, 2, 2], rel=0.15)
    assert not profile.is_slower_at_depth


def test_a_gain_that_turns_into_a_loss_at_depth_is_told():
    profile = tune(fading(0.25), budget=None, context_tokens=4096)
    deepest = profile.depths[-1]
    assert deepest.recommended.tokens_per_second < deepest.baseline.tokens_per_second
    assert (profile.is_slower_at_depth, "tune with --depth" in profile.reason) == (True, True)


def test_a_short_budget_is_not_spent_on_the_depths():
    profile = tune(fading(1), budget=40, context_tokens=4096)
    assert (len(profile.depths), len(trials_of(profile, "proof")) <= 1) == (1, True)
